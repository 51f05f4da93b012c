import json

import pytest
import yaml

from eventstack.broker.plan import plan_broker
from eventstack.broker.spec import BrokerSpec
from eventstack.model.opaque import evaluate
from eventstack.model.plan import CLUSTER, COMPONENT, ENVIRONMENT
from eventstack.model.problems import Findings
from eventstack.model.spec import require
from tests.broker.conftest import _own_provider_process, name, old_nats_url, server, url  # noqa: F401
from tests.broker.support import Driver
from tests.cli.conftest import eventstack, folder  # noqa: F401
from tests.emqx.conftest import emqx  # noqa: F401


class Configured:
    """A project in the working directory, whose commands run in this process. It has no Pulumi state."""

    def __init__(self, directory, run):
        self._directory, self._run = directory, run
        (directory / "Pulumi.yaml").write_text("name: shop\nruntime: python\n")

    def write(self, context=None, **sections):
        config = {f"eventstack:{key}": json.loads(json.dumps(value)) for key, value in sections.items()}
        config |= {"kubernetes:context": context} if context else {}
        (self._directory / "Pulumi.test.yaml").write_text(yaml.safe_dump({"config": config}))

    def __call__(self, *arguments):
        return self._run(*arguments)

    def status(self, *arguments):
        ended = self("status", "--json", *arguments)
        report = json.loads(ended.out)
        assert (ended.code, ended.err) == (0 if report["isWell"] else 2, "")
        return report

    def causes(self, *arguments, severity="problem"):
        """By the name of each thing that they are about."""
        findings = [each for each in self.status(*arguments)["findings"] if each["severity"] == severity]
        return {thing["name"]: each["cause"] for each in findings for thing in each["about"]}


class TallyingDriver(Driver):
    """Also runs the resource that makes the streams from which `status` learns of losses."""

    def plan(self, streams, **keys):
        inputs, guard = super().plan(streams, **keys)
        spec = require(BrokerSpec, {**self.server, "streams": streams, **keys}, Findings())
        supplied = {ENVIRONMENT: self.owner, COMPONENT: "BrokerComponent/b", CLUSTER: {}}
        for entry in plan_broker("b", spec, None, Findings()).of("Tally"):
            self._kinds[entry.name] = "Tally"
            inputs[entry.name] = evaluate(entry.inputs, lambda leaf: supplied.get(leaf, leaf.label))
        return inputs, guard


@pytest.fixture
def driver(url):  # noqa: F811
    return TallyingDriver(url)


@pytest.fixture
def configured(folder, eventstack):  # noqa: F811
    return Configured(folder, eventstack)


@pytest.fixture
def deploy(configured, driver, url):  # noqa: F811
    """Writes the config of a broker `b` and deploys it. Gives what changed."""

    def up(streams, **keys):
        configured.write(brokers={"b": {"url": url, "streams": streams, **keys}})
        return driver.up(streams, **keys)

    return up
