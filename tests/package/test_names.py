"""Names that are in users' state and programs."""

import subprocess
import sys

import eventstack
from eventstack import providers
from eventstack.kinds import handler_class, kind_of
from eventstack.model.handler import Handler

PINNED = (
    "Guard",
    "Inventory",
    "Keeper",
    "Namespace",
    "Generated",
    "Run",
    "Resume",
    "Stream",
    "Consumer",
    "Bucket",
    "DeadLetterCopy",
    "Publishers",
    "BrokerMode",
    "Listeners",
    "Pin",
    "Adoption",
    "Adopted",
)


def test_each_pinned_provider_is_still_there_and_has_its_handler():
    for name in PINNED:
        provider = getattr(providers, f"{name}Provider")
        assert provider.__module__ == "eventstack.providers"
        assert isinstance(handler_class(name)(), Handler)
        assert kind_of(f"pulumi-python:dynamic/eventstack:{name}").name == name


def test_every_export_can_be_imported():
    assert [getattr(eventstack, name).__name__ for name in eventstack.__all__] == eventstack.__all__


def test_the_provider_process_does_not_import_the_components():
    script = "import sys, eventstack.providers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in loaded if name.startswith(("eventstack.stack", "kubernetes", "nats"))] == []
