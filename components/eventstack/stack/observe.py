"""Looks up what decides a stack's plan: its charts, its broker's mode and consumers, and the Secrets to copy."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from eventstack.broker.observe import ask_broker, existing_consumers
from eventstack.broker.plan import ObservedBroker
from eventstack.engine.observer import LiveComponent, Observer
from eventstack.model.broker_url import parse_url
from eventstack.model.differences import dig, mappings_at
from eventstack.model.kubernetes.manifests import Manifest
from eventstack.model.problems import Findings
from eventstack.stack.charts.render import read_stack_files
from eventstack.stack.definition import Catalog
from eventstack.stack.names import possible_topics, resolve_names
from eventstack.stack.older_stacks import older_stacks
from eventstack.stack.plan import ObservedStack, StackPlan, plan_stack
from eventstack.stack.pods.data import SOURCE_LABEL
from eventstack.stack.spec.stack import StackSpec


def observe_and_plan_stack(
    observer: Observer,
    name: str,
    spec: StackSpec,
    catalogs: Iterable[Catalog],
    former_environments: Sequence[str] = (),
    offline_plan: StackPlan | None = None,
) -> StackPlan:
    """Returns `offline_plan` itself if the live world is as that assumed, which saves planning twice."""
    names = offline_plan.names if offline_plan else resolve_names(name, spec, former_environments)
    if offline_plan and not spec.charts:
        files = offline_plan.files
    else:
        files = read_stack_files(name, spec, None, observer.findings, observer)
        observer.findings.raise_errors()
    broker, catalogs = None, list(catalogs)
    if spec.broker:
        url, place = spec.broker.url, observer.findings.at("broker")
        if _is_yet_to_run(observer, files.chart_serving(url, spec.namespace or names.data_name)):
            place.assume("the checks against the broker wait until its chart runs")
            broker = ObservedBroker(parse_url(str(url)).without_credentials(), awaits_prerequisites=True)
        else:
            broker = ask_broker(observer, spec.broker, place, possible_topics(names, spec))
        if broker.url and broker.url.scheme == "kafka":
            # Only a plan can tell whether a catalog's modules use the broker at all.
            first = offline_plan or plan_stack(
                name, spec, ObservedStack(broker, files=files), Findings(), catalogs, names=names
            )
            if first.outputs["broker"]["subjects"] or names.hosts:
                broker = replace(broker, older_stacks=older_stacks(observer, names, spec, broker))
    observed = ObservedStack(broker, _secrets_to_copy(observer, names.data_name, spec), files)
    confirmed = offline_plan if offline_plan and _is_as_assumed(observed, offline_plan) else None
    others = offline_plan.others if offline_plan else None
    modules = [*spec.modules.values(), *(guest.declared.spec for guest in names.guests.values())]
    if spec.broker and broker and broker.reached and any(each.disabled for each in modules):
        # Only a plan can tell which streams the consumers would be on.
        assumed = confirmed or plan_stack(name, spec, observed, Findings(), catalogs, others, names)
        if stopped := [each for each in assumed.resources if each.inputs.get("isStopped")]:
            kept = existing_consumers(observer, spec.broker, observer.findings.at("broker"), stopped)
            confirmed, observed = None, replace(observed, broker=replace(broker, kept_consumers=kept))
    return confirmed or plan_stack(name, spec, observed, observer.findings, catalogs, others, names)


def _is_as_assumed(observed: ObservedStack, plan: StackPlan) -> bool:
    assumed, url = plan.stack.broker, observed.broker and observed.broker.url
    return observed.confirms(plan) and not (assumed and url and assumed.url.scheme != url.scheme)


def _is_yet_to_run(observer: Observer, serving: tuple[str, tuple[str, str]] | None) -> bool:
    """Tells whether a chart's Service has no ready pod, so that this run has to start or mend them first."""
    if serving is None or isinstance(observer, LiveComponent):
        return False
    (service, namespace), cluster = serving[1], observer.cluster
    label = f"kubernetes.io/service-name={service}"
    slices = cluster.select("discovery.k8s.io/v1", "EndpointSlice", namespace, label) if cluster else []
    return not any(dig(each, "conditions", "ready") for one in slices for each in mappings_at(one, "endpoints"))


def _secrets_to_copy(observer: Observer, name: str, spec: StackSpec) -> list[Manifest] | None:
    if spec.secret_copy is None or (cluster := observer.cluster) is None:
        return None
    if not observer.prerequisites_exist:
        observer.findings.at("secretCopy").assume("a source that `depends_on` is yet to make is copied only in `up`")
    selector = f"{SOURCE_LABEL} in ({spec.secret_copy.configuration or name},any)"
    namespaces = dict.fromkeys(spec.secret_copy.namespaces)
    return [each for namespace in namespaces for each in cluster.select("v1", "Secret", namespace, selector)]
