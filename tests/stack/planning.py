"""Plans a stack from config, and reads the result as Kubernetes would."""

import base64
import re

from eventstack.model.kubernetes.workloads import pod_spec
from eventstack.model.opaque import Given, evaluate
from eventstack.model.problems import Findings
from eventstack.model.spec import parse
from eventstack.stack.plan import plan_stack
from eventstack.stack.spec.stack import StackSpec

POSTGRES = {"url": "postgresql://app@db.data.svc:5432", "password": {"config": "db"}}
NATS = {"url": "nats://nats.infra.svc:4222"}


def module(**settings):
    return {"image": "registry.example.com/app", "version": "v1.0.0", **settings}


def check(config, name="acme", observed=None, catalogs=()):
    findings = Findings()
    spec = parse(StackSpec, config, findings)
    return spec and plan_stack(name, spec, observed, findings, catalogs), findings


def errors(config, **options):
    return [str(error) for error in check(config, **options)[1].errors]


def short(key):
    """A step goes by its name alone, such as `orders/migrate`."""
    return re.sub("^(Run|Resume|Namespace|Generated) ", "", key)


class Planned:
    """`values` gives what each reference stands for, by its label; any other stands for its label."""

    def __init__(self, config, values=None, **options):
        self.plan, findings = check(config, **options)
        assert [str(error) for error in findings.errors] == []
        self.warnings = [str(warning) for warning in findings.warnings]
        known = values or {}

        def value_of(leaf):
            return leaf.value if isinstance(leaf, Given) else known.get(leaf.label, f"<{leaf.label}>")

        self.manifests = evaluate(self.plan.manifests, value_of)
        self.steps = {short(entry.key): entry for entry in self.plan.resources}
        self.generated = self.steps["generated"].inputs["keys"]

    def names(self, kind):
        return [manifest["metadata"]["name"] for manifest in self.manifests if manifest["kind"] == kind]

    def get(self, kind, name):
        return next(each for each in self.manifests if (each["kind"], each["metadata"]["name"]) == (kind, name))

    def job(self, step):
        return self.get("Job", self.steps[step].inputs["job"]["metadata"]["name"])

    def pod(self, name):
        return pod_spec(self.get("Deployment", name))

    def container(self, name):
        return self.pod(name)["containers"][0]

    def env(self, name):
        return effective_env(self.container(name), self.manifests)

    def waits_for(self, key):
        """Every step that has ended before this one starts."""
        direct = set(map(short, self.steps[key].after)) if key in self.steps else set()
        return direct.union(*map(self.waits_for, direct))


def expand(text, variables):
    """Kubernetes' rule for `$(VAR)` and `$$`."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[1] is None else str(variables.get(m[1], m[0])), text)


def effective_env(container, manifests):
    secrets = {each["metadata"]["name"]: each.get("data", {}) for each in manifests if each["kind"] == "Secret"}
    variables = {}
    for entry in container.get("env", ()):
        reference = entry.get("valueFrom", {}).get("secretKeyRef")
        if reference and reference["name"] in secrets:
            value = base64.b64decode(secrets[reference["name"]][reference["key"]]).decode()
        else:
            value = entry.get("valueFrom") or expand(entry.get("value", ""), variables)
        variables[entry["name"]] = value
    return variables
