"""BrokerComponent: JetStream streams and consumers on one server."""

from collections.abc import Iterable, Mapping
from typing import Any

import pulumi

from eventstack.broker.observe import observe_stack_broker, observe_url
from eventstack.broker.plan import plan_broker
from eventstack.broker.register import register_broker
from eventstack.broker.spec import BrokerSpec
from eventstack.core.problems import ConfigPath
from eventstack.core.spec import require
from eventstack.engine.component import Component
from eventstack.engine.guard import LossGuard


class BrokerComponent(Component):
    """`allow_loss` names what may lose messages, as `eventstack:allowLoss` does: `stream` or `stream/consumer`."""

    def __init__(
        self,
        name: str,
        spec: BrokerSpec | Mapping[str, Any],
        opts: pulumi.ResourceOptions | None = None,
        *,
        allow_loss: Iterable[str] = (),
        config_path: ConfigPath | None = None,
        guard: LossGuard | None = None,
    ) -> None:
        super().__init__("BrokerComponent", name, opts, config_path, guard)
        self.guard.allow_loss |= {allow_loss} if isinstance(allow_loss, str) else set(allow_loss)
        with self.building():
            valid = require(BrokerSpec, spec, self.findings)
            self.check_references(valid)
            self.findings.raise_errors()
            if valid.stack:
                observed = observe_stack_broker(self, valid.stack.name, valid, valid.stack.publishers)
            else:
                observed = observe_url(self, valid)
            self.plan = plan_broker(name, valid, observed, self.findings)
            self.findings.raise_errors()
            register_broker(self, self.plan)
            self.register_guard()
        self.outputs: dict[str, Any] = self.plan.outputs
        self.register_outputs(self.outputs)
