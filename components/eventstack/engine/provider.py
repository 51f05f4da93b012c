"""Adapts a Handler to Pulumi's dynamic provider protocol, and smooths over that protocol's traps."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pulumi import dynamic

from eventstack.clients.kubernetes.cluster import set_fallback_kubeconfig
from eventstack.engine import sdk
from eventstack.guard import consent
from eventstack.guard.consent import Loss
from eventstack.kinds import handler_class
from eventstack.model import owner
from eventstack.model.problems import EventstackError

Props = dict[str, Any]


@dataclass
class Holding:
    """An entry that holds data, as the guard knows it. `was` and `wanted` are its `holds` with their context."""

    key: str
    was: Props
    wanted: Props | None
    """None if it is no longer planned."""
    context: Props
    """Its component's, as it is now."""
    has_moved: bool = False
    """Whether the address of its server has changed."""
    returns: bool = False
    """Whether data was once left behind at the new address, so that what is found there may be an old copy."""
    removal: Callable[[], None] | None = None
    """A handler may set this. The guard calls it once everything is made, and only if no loss is refused."""

    @property
    def name(self) -> str:
        return self.key.partition(" ")[2]


class Handler:
    """A kind's live side. Whole numbers arrive as ints, and an EventstackError is shown without a traceback.

    Outputs must repeat the inputs: `diff`, `read` and `delete` see only the outputs. A secret stays encrypted only
    under the key that it came in by.
    """

    def check(self, olds: Props, news: Props) -> Props:
        """Runs in previews too, so it must not write. `olds` are the old inputs; `news` may hold unknowns."""
        return news

    def diff(self, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=olds != news)

    def create(self, props: Props) -> tuple[str, Props]:
        """The id and the outputs. An interrupted run calls it again."""
        raise NotImplementedError

    def read(self, id_: str, props: Props) -> dynamic.ReadResult | None:
        """None if the resource is gone."""
        return dynamic.ReadResult(id_, props)

    def update(self, olds: Props, news: Props) -> Props:
        return self.create(news)[1]

    def delete(self, props: Props) -> None:
        pass

    def things(self, name: str, item: Props) -> Iterable[tuple[str, str]]:
        """The noun and the name of all that an entry's `holds` stand for, by which a loss of it is allowed."""
        return ()

    def address(self, context: Props) -> str | None:
        """Tells its server from any other. It is stored in clear."""
        return None

    def expect(self, wanted: Props, leaving: Sequence[Holding]) -> None:
        """Notes one that stays, before `held` is asked of those that leave: it may be the same under a new holder."""

    def held(self, holding: Holding) -> list[Loss]:
        """What the live world would lose. It raises rather than guess that there is nothing."""
        return []


class Provider(dynamic.ResourceProvider):
    """A subclass is named after its kind."""

    serialize_as_secret_always = False

    @cached_property
    def _handler(self) -> Handler:
        sdk.prepare_provider_process()
        consent.current.outlet = sdk.tell_engine
        handler: Handler = handler_class(type(self).__name__.removesuffix("Provider"))()
        return handler

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        set_fallback_kubeconfig(req.config.get("kubernetes:kubeconfig"))

    def check(self, _olds: Props, news: Props) -> dynamic.CheckResult:
        inputs = _plain(news)
        if receipt := inputs.pop("receipt", None):  # tells the program that this run targets the resource
            Path(receipt).touch()
        if given := inputs.pop("consent", None):  # it belongs to this run, and is no part of the state
            consent.current.names.update(given["names"])
            consent.current.is_preview = given["isPreview"]
            consent.current.carried = given.get("carried", [])
        owner.declare(inputs.pop("formerNames", {}))
        try:
            return dynamic.CheckResult(self._handler.check(_plain(_olds), inputs), [])
        except EventstackError as error:
            return dynamic.CheckResult(news, [dynamic.CheckFailure("", str(error))])

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        return self._handler.diff(_plain(_olds), _plain(_news))

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(*self._handler.create(_plain(props)))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        return self._handler.read(id_, _plain(props)) or dynamic.ReadResult("", {})

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self._handler.update(_plain(_olds), _plain(_news)))

    def delete(self, _id: str, _props: Props) -> None:
        self._handler.delete(_plain(_props))


def _plain(value: Any) -> Any:
    """Undoes the engine's turning of ints into floats, and drops the pickled provider."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if key != "__provider"}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value
