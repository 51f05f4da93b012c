"""What others see of a stack: its outputs and its picture."""

from collections.abc import Iterator, Mapping
from typing import Any

from eventstack.dapr.service import service_name
from eventstack.model.kubernetes.manifests import non_empty
from eventstack.model.opaque import concat
from eventstack.model.plan import Arrow, Box, Plan
from eventstack.stack.definition import Module, Service, Stack


def stack_outputs(stack: Stack, modules: Mapping[str, Module], broker: Plan | None) -> dict[str, Any]:
    return {
        "namespace": stack.namespace,
        "disabled": stack.spec.disabled,
        "light": stack.spec.light,
        "modules": {
            name: non_empty(
                version=module.version,
                database=module.spec.database and stack.database_name(module),
                **stack.links.get(name, {}),
            )
            for name, module in modules.items()
        },
        "services": {each.name: _service(stack, each) for module in modules.values() for each in module.services},
        **non_empty(url=stack.public_url, broker=broker and broker.outputs),
    }


def module_boxes(modules: Mapping[str, Module]) -> dict[str, Box]:
    return {name: Box("module", name, (name, module.version)) for name, module in modules.items()}


def picture(stack: Stack, modules: Mapping[str, Module]) -> Iterator[Box | Arrow]:
    """The modules and their routes, for `eventstack graph`."""
    boxes = module_boxes(modules)
    yield from boxes.values()
    for name, module in modules.items():
        yield from (
            Arrow(boxes[name], boxes[each], "depends on", "-.->") for each in module.spec.depends_on if each in boxes
        )
        for service in module.services:
            if service.spec.http and (paths := service.spec.http.published):
                rows = (concat(host, each.path) for each in paths for host in each.hosts or [stack.spec.host or ""])
                route = Box("route", service.name, tuple(rows))
                yield Arrow(route, boxes[name], service.name if service.name != name else "")


def secret_outputs(modules: Mapping[str, Module]) -> dict[str, Any]:
    clients = [service.client for module in modules.values() for service in module.services if service.client]
    return non_empty(clients={client.id: client.secret for client in clients})


def _service(stack: Stack, service: Service) -> dict[str, Any]:
    http, app_id = service.spec.http, service.app_id
    ports = {name: extra.service_port or extra.port for name, extra in service.further_ports if extra.service}
    ports |= {"http": service.service_port} if http and service.service_port else {}
    host = f"{service.name}.{stack.namespace}.svc"
    return non_empty(
        module=service.module,
        host=host if ports else None,
        ports=ports,
        url=http and f"http://{host}:{service.service_port}",
        publicUrl=concat(stack.public_url, http.path) if http and http.path and stack.public_url else None,
        dapr=app_id and {"appId": app_id, "host": f"{service_name(app_id)}.{stack.namespace}.svc"},
    )
