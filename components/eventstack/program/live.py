"""Opens the environment that a command's options name: from its config, or else from Pulumi's state."""

import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from eventstack.api.catalogs import built_in_catalogs
from eventstack.broker.connection import ConnectionSpec, server_settings
from eventstack.broker.plan import ObservedBroker, plan_broker
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.mode import existing_mode
from eventstack.clients.pulumi_cli import decrypted_json
from eventstack.dapr.observe import list_workloads, namespaces_of
from eventstack.dapr.plan import declared_workloads, plan_dapr
from eventstack.emqx.plan import EmqxObserved, plan_emqx
from eventstack.engine.observer import LiveComponent
from eventstack.engine.state import CLUSTER_KEYS, recorded_components
from eventstack.model.broker_url import parse_url
from eventstack.model.documents import read_documents
from eventstack.model.owner import environment_mark
from eventstack.model.plan import Plan
from eventstack.model.problems import EventstackError, Findings, InvalidError, choose_from
from eventstack.model.sensitive import FromConfig
from eventstack.program.config import PREFIX, is_unconfigured
from eventstack.program.offline import CheckResult, check_target, load_catalogs
from eventstack.program.plan import deployments_of
from eventstack.program.project import Project, Target, find_project, find_target, only_mapping, read_config
from eventstack.stack.plan.stack import ObservedStack, StackPlan, plan_stack
from eventstack.stack.spec.stack import VERSION_PLACEHOLDERS
from eventstack.stack.topics import topics_of


@dataclass(frozen=True)
class LiveEnvironment:
    name: str
    components: Sequence[LiveComponent]
    """As planned offline, or as the state has them. Making these asks neither the cluster nor a broker."""
    observed: Callable[[LiveComponent], LiveComponent] = lambda component: component
    """The component as `up` would plan it, after asking its broker, EMQX or cluster. Raises if that fails."""
    is_from_state: bool = False
    assumed_values: Sequence[str] = ()
    """The plans have these in place of a version or digest whose variable is not set."""
    command_options: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """A suggested `pulumi` or `eventstack` command needs these options to mean the same environment."""

    def narrowed_to(self, names: Sequence[str]) -> "LiveEnvironment":
        """The components with these names, or with none given all."""
        known = {component.plan.name for component in self.components}
        if wrong := [name for name in names if name not in known]:
            raise EventstackError(f"{self.name} has no stack or broker `{wrong[0]}`. {choose_from(wrong[0], known)}")
        return replace(self, components=[each for each in self.components if not names or each.plan.name in names])


def open_environment(
    stack: str | None, config: str | None = None, catalogs: Sequence[str] = (), *, deployed: bool = False
) -> LiveEnvironment:
    """This changes to the program's folder, because the paths in the config start from there."""
    pulumi_options = ["--stack", stack] if stack else []
    own_options = [*pulumi_options]
    if config:
        pulumi_options.append(f"--config-file={config}")
        own_options.append(f"--config={config}")
    own_options += [f"--catalog={each}" for each in catalogs]
    own_options += ["--deployed"] if deployed else []
    environment = _open(stack, config, catalogs, deployed)
    return replace(environment, command_options={"pulumi": pulumi_options, "eventstack": own_options})


def _open(stack: str | None, config: str | None, catalogs: Sequence[str], deployed: bool) -> LiveEnvironment:
    project, name = None if config else find_project(Path.cwd()), stack and stack.rpartition("/")[2]
    files = project.config_files() if project else {}
    if project and ((deployed or name not in files) if name else not files):
        return _from_state(project, stack)
    target = find_target(stack, config)
    config_files = read_config(target.project, only_mapping(read_documents(target.file)), str(target.file), Findings())
    if deployed or config_files.imports_environments or is_unconfigured(config_files.values):
        return _from_state(target.project, stack or target.environment)
    checked = check_target(target, catalogs)
    if checked.errors:
        raise EventstackError("\n".join(["the config has mistakes:", *map(str, checked.errors)]))
    os.chdir(target.project.program_folder)
    others = {
        key.replace(":config:", ":", 1): value for key, value in config_files.other_keys.items()
    }  # the older spelling
    return _Configured(target, stack or target.environment, checked, others, catalogs).opened()


def organization_of(stack: str | None) -> str | None:
    """Without one, the mark of any organization counts as ours."""
    return stack.partition("/")[0] if stack and "/" in stack else None


def _from_state(project: Project, stack: str | None) -> LiveEnvironment:
    state = decrypted_json(project.folder, stack, "read the state", "stack", "export")
    components = list(recorded_components(state["deployment"].get("resources") or (), organization_of(stack)))
    if not components:
        raise EventstackError(f"the state of {stack or 'the stack'} has no Eventstack component. Run `pulumi up`.")
    os.chdir(project.program_folder)
    return LiveEnvironment(components[0].environment.rpartition("/")[2], components, is_from_state=True)


class _Configured:
    def __init__(
        self, target: Target, stack: str, checked: CheckResult, others: dict[str, Any], catalogs: Sequence[str]
    ):
        self._target, self._stack, self._checked, self._others = target, stack, checked, others
        self._catalogs = catalogs
        self._decrypted: dict[str, Any] | EventstackError | None = None
        self._decrypting = threading.Lock()

    def opened(self) -> LiveEnvironment:
        mark = environment_mark(organization_of(self._stack), self._target.project.name, self._target.environment)
        components = [
            LiveComponent(plan, mark, self._cluster_settings, self._secret) for plan in self._checked.plan.components
        ]
        return LiveEnvironment(
            self._target.environment, components, self._observed, assumed_values=[*VERSION_PLACEHOLDERS.values()]
        )

    def _value(self, key: str) -> Any:
        """Pulumi is started only for an encrypted value that is needed, and once."""
        with self._decrypting:
            if self._decrypted is None:
                arguments = ("config", "--json", f"--config-file={self._target.file}")
                try:
                    self._decrypted = decrypted_json(self._target.project.folder, self._stack, "decrypt", *arguments)
                except EventstackError as error:
                    self._decrypted = error
        if isinstance(self._decrypted, EventstackError):
            raise self._decrypted
        return self._decrypted[key].get("objectValue") or self._decrypted[key]["value"]

    def _secret(self, reference: FromConfig) -> str:
        written = self._checked.environment.sections.secrets[reference.config]
        return written if isinstance(written, str) else str(self._value(f"{PREFIX}secrets")[reference.config])

    def _cluster_settings(self) -> dict[str, str]:
        settings = {}
        for key in CLUSTER_KEYS:
            value = self._others.get(f"kubernetes:{key}")
            if isinstance(value, dict):  # encrypted, or declared in Pulumi.yaml
                value = value.get("value") or value.get("default") or self._value(f"kubernetes:{key}")
            if value:
                settings[key] = json.dumps(value) if isinstance(value, dict) else str(value)
        return settings

    def _observed(self, component: LiveComponent) -> LiveComponent:
        plan, findings = component.plan, Findings()
        if isinstance(plan, StackPlan) and (wiring := plan.stack.broker):
            spec, relatives = plan.stack.spec, plan.stack.lineage.relatives
            seen = _ask_broker(component, wiring.spec, topics_of(plan.name, spec, relatives))
            if not seen.confirms(wiring.spec.url, wiring.mode):
                catalogs = [*built_in_catalogs(), *load_catalogs(Path.cwd(), self._catalogs)]
                plan = plan_stack(plan.name, spec, ObservedStack(seen), findings, catalogs, plan.others, relatives)
        elif plan.component_kind == "BrokerComponent":
            plan = self._observed_broker(component, findings)
        elif plan.component_kind == "EmqxListener":
            plan = self._observed_emqx(component, findings)
        elif plan.component_kind == "DaprService":
            plan = self._observed_dapr(component, findings)
        findings.raise_errors()
        return replace(component, plan=plan)

    def _observed_broker(self, component: LiveComponent, findings: Findings) -> Plan:
        plan = component.plan
        spec = next(entry.spec for entry in self._checked.environment.brokers if entry.name == plan.name)
        seen = _ask_broker(component, spec, (spec.stack.name, spec.stack.publishers) if spec.stack else None)
        return plan if seen.confirms(spec.url, plan.outputs["mode"]) else plan_broker(plan.name, spec, seen, findings)

    def _observed_emqx(self, component: LiveComponent, findings: Findings) -> Plan:
        from eventstack.emqx.observe import current_listeners  # httpx is slow to import

        plan = component.plan
        spec = next(entry.spec for entry in self._checked.environment.emqx if entry.name == plan.name)
        _, selection = current_listeners(component.resolve(plan.of("Listeners")[0].inputs))
        return plan_emqx(plan.name, spec, EmqxObserved(selection.exposed), findings)

    def _observed_dapr(self, component: LiveComponent, findings: Findings) -> Plan:
        entry = self._checked.environment.dapr
        assert entry is not None
        findings = findings.at(*entry.path)
        declared = declared_workloads(entry.spec, (), findings)
        seen = list_workloads(component.cluster, namespaces_of(entry.spec, declared, findings), declared, findings)
        of_stacks = deployments_of(self._checked.plan.stacks.values())
        return plan_dapr(entry.name, entry.spec, seen, findings, declared=declared, stack_workloads=of_stacks)


def _ask_broker(
    component: LiveComponent, spec: ConnectionSpec, topics: tuple[str, Sequence[str]] | None
) -> ObservedBroker:
    try:
        url = parse_url(component.resolve(spec.url)).without_credentials()
    except InvalidError as error:
        raise EventstackError(f"the broker's `url`: {error}") from None
    if topics is None or url.scheme == "kafka":
        return ObservedBroker(url, reached=True)
    jetstream = jetstream_for(component.resolve(server_settings(spec)))
    return ObservedBroker(url, existing_mode(jetstream, *topics, component.environment), reached=True)
