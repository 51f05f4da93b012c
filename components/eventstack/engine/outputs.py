"""Keeps outputs from telling of more than a run has deployed.

Most are plain values from the plan, which Pulumi would record even if the run then failed. It keeps the old outputs
of a resource that registers none. So ours are registered last, and only by a run that got through.
"""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import pulumi

from eventstack.engine import sdk
from eventstack.engine.state import refuse_overtaken_repair
from eventstack.model.problems import EventstackError


class Progress:
    """Of one run of the program."""

    def __init__(self, root: pulumi.ComponentResource) -> None:
        self.owns_exports = False
        """Whether `--target` holds the exports back too. In another program they may tell of the very targets."""
        self.has_left_out = False
        """Whether the run has passed over a resource, as with `--target` or `--exclude`."""
        self._steps: list[asyncio.Future[Any]] = []
        self._receipts: list[Path] = []
        self._seen = 0
        self._root_urn = root.urn
        self._folder = tempfile.TemporaryDirectory(prefix="eventstack-run-")
        _defer_outputs(root, self._may_export)

    def receipt(self) -> str:
        """A file for a provider's `check` to make. The engine checks only what it targets, and tells no program."""
        self._receipts.append(Path(self._folder.name, str(len(self._receipts))))
        return str(self._receipts[-1])

    def follow(self, *results: pulumi.Output[Any]) -> None:
        """In `up`, an unknown one is that of a step that failed or was skipped."""
        self._steps += (asyncio.ensure_future(each.is_known()) for each in results)

    def hold_outputs(self, component: pulumi.ComponentResource) -> None:
        _defer_outputs(component, self._got_through)

    async def _may_export(self) -> bool:
        got_through = await self._got_through()
        # A failure leaves out what comes after it. Only `--target` leaves out what comes first.
        is_targeted = self.has_left_out and not all(first.exists() for first in self._receipts[:1])
        if got_through or (is_targeted and not self.owns_exports):
            return True
        if self.has_left_out:
            pulumi.log.warn("this run does not deploy everything, so the outputs stay those of the last full `up`")
            # Pulumi would keep them anyway, but print them as removed.
            sdk.register_former_outputs(await self._root_urn.future() or "")
        return False

    async def _got_through(self) -> bool:
        results: list[Any] = []
        while len(results) < len(self._steps):
            results += await asyncio.gather(*self._steps[len(results) :], return_exceptions=True)
        if any(isinstance(each, BaseException) for each in results):
            return False  # the SDK reports it
        self.has_left_out |= not all(each.exists() for each in self._receipts[self._seen :])
        self._seen = len(self._receipts)
        return not self.has_left_out and (pulumi.runtime.is_dry_run() or all(results))


def progress() -> Progress | None:
    """None in a unit test."""
    root = pulumi.runtime.get_root_resource()
    if sdk.is_mocked() or not isinstance(root, pulumi.ComponentResource):
        return None
    if "eventstack_progress" not in vars(root):
        try:
            refuse_overtaken_repair()  # here, since nothing of ours is registered before this
        except EventstackError as error:
            raise pulumi.RunError(str(error)) from None
        vars(root)["eventstack_progress"] = Progress(root)
    found: Progress = vars(root)["eventstack_progress"]
    return found


def _defer_outputs(resource: pulumi.ComponentResource, may_register: Callable[[], Awaitable[bool]]) -> None:
    register = resource.register_outputs

    async def later(outputs: Any) -> Any:
        if await may_register():
            register(outputs)
            await asyncio.sleep(0)  # the SDK counts a call to the engine only once that has begun

    # As an Output, because a program does not end before all of those are in.
    vars(resource)["register_outputs"] = lambda outputs: pulumi.Output.from_input(later(outputs))
