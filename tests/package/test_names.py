"""Names that are in users' state and programs."""

import graphlib
import subprocess
import sys

import grimp
import pytest

import eventstack
from eventstack import providers
from eventstack.kinds import handler_class, kind_of
from eventstack.model.handler import Handler
from eventstack.model.problems import EventstackError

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
    "ClaimRetention",
    "NackPause",
    "OperatorPause",
    "StrimziPause",
    "Tally",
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


def test_a_kind_that_is_not_known_is_refused():
    for look_up in (lambda: handler_class("Shard"), lambda: kind_of("pulumi-python:dynamic/eventstack:Shard")):
        with pytest.raises(EventstackError, match="kind `Shard`, which this version of Eventstack does not know"):
            look_up()


def test_no_modules_import_each_other_even_for_types():
    graph = grimp.build_graph("eventstack", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100  # a circle raises
