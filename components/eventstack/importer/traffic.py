"""A workload's ports, Service and Ingress in a module's own keys."""

from eventstack.importer.defaults import Json, containers_of
from eventstack.importer.pods import accepted
from eventstack.importer.result import Config
from eventstack.model.differences import dig, mappings_at
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.stack.spec.service import Http, ServiceSpec


def traffic_config(pod: Json, service: Manifest | None, ingress: Manifest | None) -> Config:
    """`service` and `ingress` have the workload's name. Those with other names stay objects of their own."""
    listed = pod["containers"][0].get("ports", [])
    everyone = {port["containerPort"] for each in containers_of(pod) for port in each.get("ports", ())}
    served = _served(listed, mappings_at(service, "spec", "ports"))
    served = [(port, offered) for port, offered in served if port in listed or port["containerPort"] not in everyone]
    ports: dict[str, Config] = {}
    for port in (*listed, *(port for port, _ in served if port not in listed)):
        offered = next((each for target, each in served if target == port), {})
        is_alone = len(served) == 1 and offered and "protocol" not in port
        name = port.get("name") or offered.get("name") or ("http" if is_alone else None)
        number = port["containerPort"]
        config = non_empty(
            port=number,
            servicePort=None if offered.get("port") == number else offered.get("port"),
            nodePort=offered.get("nodePort"),
            protocol=port.get("protocol"),
            service=None if offered else False,
        )
        if name == "http" and "protocol" not in port:
            protocol = offered.get("appProtocol", "")
            ports.setdefault(name, config | ({} if protocol == "http" else {"appProtocol": protocol}))
        elif name and accepted(ServiceSpec, {"ports": {name: config}}):
            ports.setdefault(name, config)
    is_served = any(each.get("service", True) for each in ports.values())
    main = ports.pop("http", {"service": False})
    config = non_empty(port=main.pop("port", None), ports=ports) | {"http": main.pop("service", main)}
    if service and is_served:
        annotations = service["metadata"].get("annotations")
        # The pods that run now must stay in the Service, and they have no port of that name.
        config |= {"targetByNumber": True} if any("name" not in port for port, _ in served) else {}
        config |= non_empty(serviceType=service["spec"].get("type"), serviceAnnotations=annotations)
    if service and ingress and config["http"] is not False:
        config["http"] |= _published(ingress, service)
    return config


def _served(listed: list[Json], offered: list[Json]) -> list[tuple[Json, Json]]:
    """Each port of the Service after the container's port that it leads to, which the container need not list."""
    pairs = []
    for port in offered:
        target, protocol = port.get("targetPort", port["port"]), port.get("protocol")
        own = [
            each
            for each in listed
            if target in (each.get("name"), each["containerPort"])
            if each.get("protocol") == protocol
        ]
        if own or isinstance(target, int):
            pairs.append((own[0] if own else non_empty(containerPort=target, protocol=protocol), port))
    return pairs


def _published(ingress: Manifest, service: Manifest) -> Config:
    """Nothing unless every host has the same paths, which all lead to the port `http`."""
    spec, name = ingress["spec"], service["metadata"]["name"]
    numbers = [port["port"] for port in service["spec"]["ports"] if port.get("name") == "http"]
    backends = [
        {"service": {"name": name, "port": port}} for n in numbers for port in ({"name": "http"}, {"number": n})
    ]
    rules, certificates = spec.get("rules", []), spec.get("tls", [])
    paths = mappings_at(rules[0], "http", "paths") if rules else []
    hosts = [rule["host"] for rule in rules if "host" in rule]
    is_uniform = all(dig(rule, "http", "paths") == paths for rule in rules) and len(hosts) in (0, len(rules))
    if not (paths and is_uniform and all(each["backend"] in backends for each in paths)) or (
        certificates and not hosts
    ):
        return {}
    settings = non_empty(
        className=spec.get("ingressClassName"),
        hosts=hosts,
        annotations=ingress["metadata"].get("annotations"),
        tls=non_empty(secretName=certificates[0].get("secretName")) if certificates else None,
    )
    published = [
        each.get("path", "/")
        if each.get("pathType") == "Prefix"
        else {"path": each.get("path", "/"), "pathType": each.get("pathType", "ImplementationSpecific")}
        for each in paths
    ]
    config = non_empty(paths=published, ingress=settings)
    return config if accepted(Http, config) == config else {}
