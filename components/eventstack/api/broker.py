"""BrokerComponent: streams and consumers on one NATS server, or topics and groups on one Kafka."""

from collections.abc import Iterable, Mapping
from typing import Any

import pulumi

from eventstack.api.base import CheckedEntry, Component
from eventstack.api.outputs import AsOutputs, BrokerOutputs, OutputPath, stream_of_topic
from eventstack.broker.observe import observe_and_plan_broker
from eventstack.broker.spec import BrokerSpec
from eventstack.engine.loss_guard import LossGuard
from eventstack.model.spec import require


class BrokerComponent(Component, BrokerOutputs[AsOutputs]):
    """`allow_loss` names what may lose messages, as `eventstack:allowLoss` does: `stream` or `stream/consumer`."""

    _holds_data = True

    def __init__(
        self,
        name: str,
        spec: BrokerSpec | Mapping[str, Any],
        opts: pulumi.ResourceOptions | None = None,
        *,
        allow_loss: str | Iterable[str] = (),
        guard: LossGuard | None = None,
        _entry: CheckedEntry | None = None,
    ) -> None:
        super().__init__("BrokerComponent", name, opts, guard, _entry, allow_loss=allow_loss)
        with self._builder.reporting():
            valid = require(BrokerSpec, spec, self._builder.findings)
            self._deploy(observe_and_plan_broker(self._builder, name, valid, _entry.offline_plan if _entry else None))

    def _entries_behind_outputs(self) -> dict[OutputPath, list[str]]:
        return entries_behind_broker_outputs(self._builder.plan.outputs)


def entries_behind_broker_outputs(outputs: Mapping[str, Any]) -> dict[OutputPath, list[str]]:
    behind: dict[OutputPath, list[str]] = {}
    for name in outputs.get("streams", ()):
        behind["streams", name] = [f"Stream {name}", f"DeadLetterCopy {name}"]
    for module, subject in outputs.get("subjects", {}).items():
        behind["subjects", module] = [f"Stream {stream_of_topic(subject)}", f"Topic {subject}"]
    for name in outputs.get("topics", ()):
        # A publisher that is given the name must start after the groups have their offsets.
        groups = (key for key, group in outputs.get("groups", {}).items() if group["topic"] == name)
        behind["topics", name] = [f"Topic {name}", *(f"ConsumerGroup {key}" for key in groups)]
    for name in outputs.get("groups", ()):
        behind["groups", name] = [f"ConsumerGroup {name}"]
    for name in outputs.get("consumers", ()):
        behind["consumers", name] = [f"Consumer {name}"]
    for name, bucket in outputs.get("buckets", {}).items():
        behind["buckets", name] = [f"Bucket {bucket['stream']}"]
    return behind
