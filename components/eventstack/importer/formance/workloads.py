"""Writes the Settings of Deployments, Services and Jobs, each at the highest level of the config where it holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from eventstack.importer.formance.source import StackSource, pruned
from eventstack.importer.lifting import take_shared
from eventstack.importer.output import Config
from eventstack.model.passwords import PasswordDetector
from eventstack.stack.definition import Module, Service
from eventstack.stack.spec.pods import WorkloadSettings

KeyPath = tuple[str, ...]
Values = dict[KeyPath, Any]
"""Maps places in the config of a service or Job to values. None says that the setting applies but is not set."""

_NOT_FOR_JOBS = ("replicas", "disruptionBudget", "serviceAnnotations")
_SPREAD = [
    {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": otherwise, "matchLabelKeys": ["pod-template-hash"]}
    for key, otherwise in (
        ("topology.kubernetes.io/zone", "ScheduleAnyway"),
        ("kubernetes.io/hostname", "DoNotSchedule"),
    )
]


def add_workloads(source: StackSource, modules: Mapping[str, Module], config: Config) -> None:
    """`modules` is the plan of `config` so far, which tells the names of the Deployments and their containers."""
    services = [service for module in modules.values() for service in module.services]
    values = {service.name: _service_values(source, service) for service in services}
    # A variable of the stack would lose to a module's own, so those stay below.
    defined = {("env", name) for service in services for name in service.spec.env}
    _lift(list(values.values()), config, ("deployments",), lambda path: path not in defined)
    for name, module in modules.items():
        own = [values[service.name] for service in module.services]
        _lift(own, config, ("modules", name), _is_ignored_by_jobs if module.spec.database else bool, least=1)
        for service in module.services:
            _lift([values[service.name]], config, ("modules", name, "services", service.key), least=1)
    _add_jobs(source, [name for name, module in modules.items() if module.spec.database], config)
    for service in filter(_has_service, services):
        if distribution := source.settings.text(f"services.{service.name}.traffic-distribution"):
            _add_patch(config, "Service", service.name, {"spec": {"trafficDistribution": distribution}})


def _lift(
    members: Sequence[Values],
    config: Config,
    place: KeyPath,
    may_lift: Callable[[KeyPath], bool] = bool,
    least: int = 2,
) -> None:
    """Moves to `place` each value on which all members that could have it agree, if there are `least` of them."""
    for path in dict.fromkeys(path for member in members for path in member):
        # A variable that a member lacks is one that it must not get. Other keys it lacks do not apply to it.
        concerned = [member for member in members if path in member or path[0] == "env"]
        if concerned[0].get(path) is None or not may_lift(path):
            continue
        if shared := take_shared(concerned, [path], least=least):
            node = config
            for part in (*place, *path[:-1]):
                node = node.setdefault(part, {})
            node[path[-1]] = shared[path]


def _is_ignored_by_jobs(path: KeyPath) -> bool:
    return path[0] in _NOT_FOR_JOBS


def _has_service(service: Service) -> bool:
    return bool(service.spec.http) or any(port.service for port in service.spec.ports.values())


def _service_values(source: StackSource, service: Service) -> Values:
    settings, key = source.settings, f"deployments.{service.name}"
    container = f"{key}.containers.{service.spec.container_name or service.name}"
    grace = settings.number(f"{key}.spec.template.spec.termination-grace-period-seconds")
    drain = WorkloadSettings.model_fields["drain_seconds"].default
    values: Values = dict(_scaling(source, service))
    for bound in ("requests", "limits"):
        values["resources", bound] = settings.pairs(f"{container}.resource-requirements.{bound}") or None
    values |= _container_values(source, container) | {
        ("podAnnotations",): settings.pairs(f"{key}.spec.template.annotations") or None,
        ("terminationGracePeriodSeconds",): grace,
        ("drainSeconds",): 0 if grace is not None and grace <= drain else None,
        ("topologySpreadConstraints",): _SPREAD if settings.flag(f"{key}.topology-spread-constraints") else None,
    }
    if settings.flag(f"{key}.semconv-metrics-names"):
        values.setdefault(("env", "SEMCONV_METRICS_NAME"), "true")
    if _has_service(service):
        values["serviceAnnotations",] = settings.pairs(f"services.{service.name}.annotations") or None
    return values


def _scaling(source: StackSource, service: Service) -> Iterator[tuple[KeyPath, Any]]:
    settings, key = source.settings, f"deployments.{service.name}"
    if not service.spec.single:
        yield ("replicas",), settings.number(f"{key}.replicas")
        budget = settings.fields(f"{key}.pod-disruption-budget", "minAvailable", "maxUnavailable")
        yield ("disruptionBudget",), budget or None
    elif service.key == service.module and (settings.number(f"{key}.replicas") or 1) > 1:
        source.log.note(source.modules[service.module].place, "this version is safe only as one pod, and gets one.")


def _run_as(source: StackSource, container: str) -> Values:
    ids = source.settings.fields(f"{container}.run-as", "user", "group")
    context = {f"runAs{name.title()}": id_ for name, id_ in ids.items()}
    return {("securityContext",): context or None}


def _container_values(source: StackSource, key: str) -> Values:
    values = _run_as(source, key)
    setting = source.settings.find(f"{key}.env-vars")
    for name, text in source.settings.pairs(f"{key}.env-vars").items():
        values["env", name] = text
        if setting and PasswordDetector().holds_password(name, text):
            if "$(" in text:
                source.log.note(setting.place, f"{name} is kept as a secret, in which `$(VAR)` does not expand.")
            values["env", name] = source.keep_variable_secret(setting, name, text)
    return values


def _add_jobs(source: StackSource, modules: Sequence[str], config: Config) -> None:
    """The operator's Jobs are keyed by the kind of their owner: the module for a migration, or the Database."""

    def annotations(owner: str) -> Values:
        return {("podAnnotations",): source.settings.pairs(f"jobs.{owner}.spec.template.annotations") or None}

    if not modules:
        return
    migrations = {
        name: _container_values(source, f"jobs.{name}.containers.migrate") | annotations(name) for name in modules
    }
    creation = _run_as(source, "jobs.database.containers.create-database") | annotations("database")
    selector: Values = {("nodeSelector",): source.settings.pairs("jobs.nodeSelector") or None}
    _lift([selector], config, ("jobs",), least=1)
    _lift([*migrations.values(), creation], config, ("jobs",))
    for name, values in migrations.items():
        _lift([values], config, ("modules", name, "database", "migrate"), least=1)
    template = pruned(
        metadata={"annotations": creation.get(("podAnnotations",))},
        spec={"securityContext": creation.get(("securityContext",))},
    )
    if template and "awsServiceAccount" not in config:  # With that account there is no such Job.
        _add_patch(config, "Job", "create-database", {"spec": {"template": template}})


def _add_patch(config: Config, kind: str, name: str, patch: Config) -> None:
    config.setdefault("patches", []).append({"kind": kind, "name": name, "patch": patch})
