"""Keeps outputs from telling of more than a run has deployed.

Most are plain values from the plan, which Pulumi would record even if the run then failed. It keeps the old outputs
of a resource that registers none. So ours are registered last, and only by a run that got through.
"""

import asyncio
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pulumi

from eventstack.engine import sdk
from eventstack.engine.context import user_errors
from eventstack.engine.state import refuse_overtaken_run


class ConsentRecord(pulumi.ComponentResource):
    """Its outputs list the names in `allowLoss` that the last finished deploy carried, and so has spent.

    It is a component, because the program can read a component's former outputs before anything is changed.
    """

    def __init__(self) -> None:
        super().__init__("eventstack:guard:Consent", "allowLoss")
        former = sdk.former_outputs(sdk.wait_for(self.urn))
        self.spent: set[str] = set(former["spent"]) if "spent" in former else set()


class Progress:
    """Follows one run of the program, to tell whether it deployed everything."""

    def __init__(self, root: pulumi.ComponentResource) -> None:
        self.has_left_out = False
        """Whether the run has passed over a resource, as with `--target` or `--exclude`."""
        self.held_exports: set[str] = set()
        """The names of the exports that describe our components. No other export is held back."""
        self.unblocked_restores: list[Callable[[], bool]] = []
        """Each tells whether a component is still bringing back pods that a migration stopped."""
        self.resources: set[pulumi.Resource] = set()
        """An export that is computed from one of these describes our components too."""
        self._carried_consent: set[str] = set()
        self._steps: list[asyncio.Future[Any]] = []
        self._receipts: list[Path] = []
        self._receipts_seen = 0
        self._output_parts: dict[int, object] = {}
        self._root = root
        self._folder = tempfile.TemporaryDirectory(prefix="eventstack-run-")
        vars(root)["register_outputs"] = partial(self._export, root.register_outputs)

    def new_receipt(self) -> str:
        """Names a file for a provider's `check` to make. The engine checks only its targets, and tells no program."""
        self._receipts.append(Path(self._folder.name, str(len(self._receipts))))
        return str(self._receipts[-1])

    def follow(self, *results: pulumi.Output[Any]) -> None:
        """In `up`, a result stays unknown if its step failed or was skipped."""
        self._steps += (asyncio.ensure_future(each.is_known()) for each in results)

    def carry_consent(self, names: set[str]) -> set[str]:
        """Spends the names if this run finishes, and returns those that an earlier run has spent."""
        spent = names & self._consent_record.spent if names else set()
        for name in sorted(spent - self._carried_consent):
            pulumi.log.warn(f"`{name}` in `allowLoss` was spent by an earlier deploy, and allows nothing. Remove it.")
        self._carried_consent |= names
        return spent

    @cached_property
    def _consent_record(self) -> ConsentRecord:
        return ConsentRecord()

    def hold_outputs(self, component: pulumi.ComponentResource) -> None:
        register = component.register_outputs

        async def register_if_complete(outputs: Any) -> None:
            if await self._is_complete():
                register(outputs)

        vars(component)["register_outputs"] = lambda outputs: _before_exit(register_if_complete(outputs))

    def hold_exports_of(self, outputs: Mapping[str, Any]) -> None:
        """Holds back each export that contains these outputs, or one of the mappings in them."""
        self._output_parts |= {id(part): part for part in _parts_of(outputs) if isinstance(part, dict)}

    def _export(self, register: Callable[[Any], None], exports: dict[str, Any]) -> None:
        given = vars(self._root)["outputs"]  # The SDK has copied the values in `exports`.

        async def register_when_known() -> None:
            held = self.held_exports | {name for name, value in given.items() if await self._is_ours(value)}
            if not held or await self._is_complete():
                register(exports)
            elif self.has_left_out:
                pulumi.log.warn("this run does not deploy everything, so the outputs stay those of the last full `up`")
                await sdk.register_exports(await self._root.urn.future() or "", exports, held)

        async def spend_consent() -> None:
            if await self._is_complete():
                self._consent_record.register_outputs({"spent": sorted(self._carried_consent)})

        _before_exit(register_when_known())
        if self._carried_consent and sys.exception() is None:  # The SDK calls this for a program that has raised too.
            _before_exit(spend_consent())

    async def _is_ours(self, export: object) -> bool:
        for part in _parts_of(export):
            if id(part) in self._output_parts:
                return True
            with suppress(Exception):  # The SDK reports an Output that has failed.
                if isinstance(part, pulumi.Output) and not self.resources.isdisjoint(await part.resources()):
                    return True
        return False

    async def _is_complete(self) -> bool:
        results: list[Any] = []
        while len(results) < len(self._steps):
            results += await asyncio.gather(*self._steps[len(results) :], return_exceptions=True)
        if any(isinstance(each, BaseException) for each in results):
            return False  # The SDK reports it.
        self.has_left_out |= not all(each.exists() for each in self._receipts[self._receipts_seen :])
        self._receipts_seen = len(self._receipts)
        return not self.has_left_out and (pulumi.runtime.is_dry_run() or all(results))


def progress() -> Progress | None:
    """Returns None in a unit test."""
    root = pulumi.runtime.get_root_resource()
    if sdk.is_mocked() or not isinstance(root, pulumi.ComponentResource):
        return None
    if "eventstack_progress" not in vars(root):
        with user_errors():
            refuse_overtaken_run()  # Nothing of ours is registered before this point.
        vars(root)["eventstack_progress"] = Progress(root)
    found: Progress = vars(root)["eventstack_progress"]
    return found


def _before_exit(action: Awaitable[None]) -> None:
    async def run() -> Any:
        await action
        await asyncio.sleep(0)  # The SDK counts a call to the engine only once that has begun.

    pulumi.Output.from_input(run())  # A program does not end before all of its Outputs are in.


def _parts_of(value: object) -> Iterator[object]:
    yield value
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts_of(item)
