"""BrokerComponent: JetStream streams and consumers on one server."""

from collections.abc import Iterable, Mapping
from typing import Any

import pulumi

from eventstack.adoption.brokers import with_former_owners
from eventstack.api.base import Component
from eventstack.broker.observe import observe_broker
from eventstack.broker.plan import plan_broker
from eventstack.broker.spec import BrokerSpec
from eventstack.engine.loss_guard import LossGuard
from eventstack.model.plan import Plan
from eventstack.model.problems import ConfigPath
from eventstack.model.spec import require


class BrokerComponent(Component):
    """`allow_loss` names what may lose messages, as `eventstack:allowLoss` does: `stream` or `stream/consumer`."""

    holds_data = True

    def __init__(
        self,
        name: str,
        spec: BrokerSpec | Mapping[str, Any],
        opts: pulumi.ResourceOptions | None = None,
        *,
        allow_loss: Iterable[str] = (),
        config_path: ConfigPath | None = None,
        guard: LossGuard | None = None,
        offline_plan: Plan | None = None,
    ) -> None:
        super().__init__("BrokerComponent", name, opts, config_path, guard, allow_loss=allow_loss)
        with self.building():
            valid = require(BrokerSpec, spec, self.findings)
            topics = (valid.stack.name, valid.stack.publishers) if valid.stack else None
            observed = observe_broker(self, valid, self.findings, topics)
            if offline_plan and observed.confirms(valid.url, offline_plan.outputs["mode"]):
                plan = offline_plan
            else:
                plan = plan_broker(name, valid, observed, self.findings)
            self.hand_over(with_former_owners(self, plan))
