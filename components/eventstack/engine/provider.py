"""Adapts a Handler to Pulumi's dynamic provider protocol, and smooths over that protocol's traps."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pulumi import dynamic

from eventstack.core.consent import Loss, grant, warn_through
from eventstack.core.problems import EventstackError
from eventstack.engine import sdk
from eventstack.kinds import handler_of
from eventstack.kube.cluster import offer_kubeconfig

Props = dict[str, Any]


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

    def held(self, name: str, was: Props, wanted: Props | None) -> list[Loss]:
        """For the guard: what is lost as its `holds` go from `was` to `wanted`, which is None for a removal."""
        return []


class Provider(dynamic.ResourceProvider):
    """A subclass is named after its kind."""

    serialize_as_secret_always = False

    @cached_property
    def _handler(self) -> Handler:
        sdk.prepare_provider_process()
        warn_through(sdk.tell_engine)
        handler: Handler = handler_of(type(self).__name__.removesuffix("Provider"))
        return handler

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        offer_kubeconfig(req.config.get("kubernetes:kubeconfig"))

    def check(self, _olds: Props, news: Props) -> dynamic.CheckResult:
        inputs = _plain(news)
        grant(inputs.pop("allowLoss", ()))  # consent belongs to this run, and is no part of the state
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
