"""Draws a plan as a Mermaid flowchart. Ids are numbered, so that users' names appear only inside escaped labels."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from eventstack.broker.planned import BrokerPlan
from eventstack.broker.subjects import passes
from eventstack.core.opaque import Value, with_labels
from eventstack.program.plan import EnvironmentPlan
from eventstack.stack.definition import Module
from eventstack.stack.plan.stack import StackPlan

_SHAPES = {"module": '["{}"]', "stream": '[("{}")]', "route": '(["{}"])', "consumer": '[/"{}"/]'}
_NOT_PLAIN = re.compile(r"[^\w ./,-]|(?<![^\W_])_|_(?![^\W_])")


class _Chart:
    def __init__(self) -> None:
        self.lines = ["flowchart LR"]
        self.edges: list[str] = []
        self._ids: dict[Hashable, str] = {}

    def id(self, key: Hashable) -> str:
        return self._ids.setdefault(key, f"n{len(self._ids)}")

    @contextmanager
    def group(self, title: str) -> Iterator[None]:
        self.lines.append(f'  subgraph {self.id(title)}["{_label(title)}"]')
        yield
        self.lines.append("  end")

    def node(self, shape: str, key: tuple[str, ...], *rows: Value) -> str:
        id_ = self.id((shape, *key))
        self.lines.append(f"    {id_}{_SHAPES[shape].format(_label(*rows))}")
        return id_

    def edge(self, start: str, end: str, label: str = "", arrow: str = "-->") -> None:
        self.edges.append(f'  {start} {arrow}|"{_label(label)}"| {end}' if label else f"  {start} {arrow} {end}")


def _label(*rows: Value) -> str:
    return "<br>".join(_NOT_PLAIN.sub(lambda found: f"#{ord(found[0])};", with_labels(row)) for row in rows if row)


def draw(plan: EnvironmentPlan) -> str:
    chart = _Chart()
    for name, stack in plan.stacks.items():
        with chart.group(f"stack {name}"):
            _draw_stack(chart, name, stack)
    for name, broker in plan.brokers.items():
        with chart.group(f"broker {name}"):
            _draw_broker(chart, f"broker {name}", broker, {})
    for name, emqx in plan.emqx.items():
        with chart.group(f"EMQX {name}"):
            service = chart.node("module", ("emqx", name, ""), name)
            for port in emqx.ports if isinstance(emqx.ports, list) else ():
                number = f"{port['port']}/{port['protocol']}"
                chart.edge(chart.node("route", ("emqx", name, number), port["name"], number), service)
    if plan.dapr and plan.dapr.apps:
        with chart.group("Dapr"):
            for (namespace, app_id), workloads in plan.dapr.apps.items():
                app = chart.node("route", ("dapr", namespace, app_id), f"{app_id}-dapr.{namespace}")
                for workload in workloads:
                    chart.edge(app, chart.node("module", ("dapr", namespace, workload), workload))
    return "\n".join((*chart.lines, *chart.edges))


def _draw_stack(chart: _Chart, name: str, plan: StackPlan) -> None:
    modules = {key: chart.node("module", (name, key), key, module.version) for key, module in plan.modules.items()}
    for key, module in plan.modules.items():
        for dependency in (each for each in module.spec.depends_on if each in modules):
            chart.edge(modules[key], modules[dependency], "depends on", "-.->")
        for service, route in _routes(plan, module):
            chart.edge(chart.node("route", (name, service), route), modules[key], service if service != key else "")
    if plan.broker:
        _draw_broker(chart, f"stack {name}", plan.broker, modules)


def _routes(plan: StackPlan, module: Module) -> Iterator[tuple[str, str]]:
    host = with_labels(plan.stack.spec.host or "")
    for service in module.services:
        if service.spec.http and service.spec.http.path:
            yield service.name, host + service.spec.http.path


def _draw_broker(chart: _Chart, owner: str, plan: BrokerPlan, modules: dict[str, str]) -> None:
    streams = {each.name: chart.node("stream", (owner, each.name), each.name, *each.subjects) for each in plan.streams}

    def stream(name: str) -> str:
        if name not in streams:
            streams[name] = chart.node("stream", (owner, name), name, "external")
        return streams[name]

    for module, topic in plan.topics.items():
        holders = [streams[each.name] for each in plan.streams if passes(each.subjects, topic)]
        for holder in holders or [chart.node("stream", (owner, topic), topic)]:
            if module in modules:
                chart.edge(modules[module], holder, topic if holders else "", "==>")
    for each in plan.streams:
        for source in filter(None, (each.config.get("mirror"), *each.config.get("sources", ()))):
            chart.edge(stream(source["name"]), streams[each.name], "copies", "==>")
    for consumer in plan.consumers:
        reader = modules.get(consumer.module or "") or chart.node("consumer", (owner, consumer.key), consumer.name)
        chart.edge(stream(consumer.stream), reader, ", ".join(consumer.filters), "==>")
