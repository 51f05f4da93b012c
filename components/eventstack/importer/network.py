"""Writes a workload's ports, its Service and the Ingresses that lead there in a module's own keys."""

from collections.abc import Sequence

from eventstack.importer.index import backends_of
from eventstack.importer.output import Config
from eventstack.importer.pods import valid_keys
from eventstack.model.differences import dig, mappings_at
from eventstack.model.kubernetes.manifests import Manifest, non_empty
from eventstack.model.kubernetes.workloads import containers_of, pod_spec
from eventstack.stack.spec.service import Http, ServiceSpec

_Pair = tuple[Manifest, Manifest]
"""This is a container's port and the Service's port that leads to it, which is empty if there is none."""


def network_config(workload: Manifest, service: Manifest | None, ingresses: Sequence[Manifest]) -> Config:
    pairs = _port_pairs(pod_spec(workload), mappings_at(service, "spec", "ports"))
    main = _http_pair(pairs, ingresses)
    ports: dict[str, Config] = {}
    for port, offered in (pair for pair in pairs if pair is not main):
        numbered = f"{port.get('protocol', 'TCP').lower()}-{port['containerPort']}"
        names = (port.get("name"), offered.get("name"), numbered)
        key = next((each for each in names if each and each not in ports and _is_port_name(each)), numbered)
        own = non_empty(port=port["containerPort"], protocol=port.get("protocol"))
        ports[key] = own | (_service_port(port, offered, key) if offered else {"service": False})
    config: Config = non_empty(port=main and main[0]["containerPort"], ports=ports) | {"http": False}
    if not (service and any(offered for _, offered in pairs)):
        return config
    name, own_name = service["metadata"]["name"], workload["metadata"]["name"]
    if main and main[1]:
        port, offered = main
        http = non_empty(portName=None if port.get("name", "http") == "http" else port["name"])
        http |= {"appProtocol": ""} | _service_port(port, offered, "http")
        config["http"] = {key: value for key, value in http.items() if (key, value) != ("appProtocol", "http")}
        config["http"] |= _ingress_config(own_name, [each for each in ingresses if _leads_to(each, name, offered)])
    return config | non_empty(
        serviceName=None if name == own_name else name,
        # The pods that run now must stay in the Service, and they have no port of that name.
        targetByNumber=any(offered and "name" not in port for port, offered in pairs) or None,
        serviceType=service["spec"].get("type"),
        serviceAnnotations=service["metadata"].get("annotations"),
    )


def _is_port_name(name: str) -> bool:
    return bool(valid_keys(ServiceSpec, {"ports": {name: {"port": 1}}}))


def _port_pairs(pod: Manifest, offered: list[Manifest]) -> list[_Pair]:
    """Pairs each port of the first container, also those that only the Service knows of."""
    # A module lists a number once, and a patch gives it any second name.
    distinct = {(each["containerPort"], each.get("protocol")): each for each in pod["containers"][0].get("ports", ())}
    pairs: list[_Pair] = [(port, {}) for port in distinct.values()]
    in_the_pod = [port for each in containers_of(pod) for port in each.get("ports", ())]
    for port in offered:
        target, protocol = port.get("targetPort", port["port"]), port.get("protocol")
        fitting = [
            each
            for each in (*in_the_pod, *(each for each, _ in pairs))
            if each.get("protocol") == protocol and target in (each.get("name"), each["containerPort"])
        ]
        if fitting and (fitting[0], {}) in pairs:
            pairs[pairs.index((fitting[0], {}))] = fitting[0], port
        elif not fitting and isinstance(target, int):
            pairs.append((non_empty(containerPort=target, protocol=protocol), port))
    return pairs


def _http_pair(pairs: list[_Pair], ingresses: Sequence[Manifest]) -> _Pair | None:
    """The port `http` is the one that the pod calls so, or else that an Ingress leads to, or that the Service does."""
    over_tcp = [pair for pair in pairs if "protocol" not in pair[0]]
    served = [pair for pair in over_tcp if pair[1]]
    published = [dig(backends_of(each)[0], "service", "port") for each in ingresses]
    choices = [
        *(pair for pair in over_tcp if pair[0].get("name") == "http"),
        *(pair for pair in served if any(each in published for each in _backend_ports(pair[1]))),
        *(pair for pair in served if pair[1].get("name") == "http"),
        *(pair for pair in served if len(served) == 1 and "name" not in pair[0] | pair[1]),
    ]
    return choices[0] if choices else None


def _service_port(port: Manifest, offered: Manifest, usual_name: str) -> Config:
    return non_empty(
        servicePort=None if offered["port"] == port["containerPort"] else offered["port"],
        servicePortName=None if offered.get("name") == usual_name else offered.get("name", ""),
        appProtocol=offered.get("appProtocol"),
        nodePort=offered.get("nodePort"),
    )


def _backend_ports(offered: Manifest) -> list[Manifest]:
    return [{"name": offered.get("name")}, {"number": offered["port"]}]


def _leads_to(ingress: Manifest, service: str, offered: Manifest) -> bool:
    ours = [{"service": {"name": service, "port": port}} for port in _backend_ports(offered)]
    return all(each in ours for each in backends_of(ingress))


def _ingress_config(module: str, ingresses: Sequence[Manifest]) -> Config:
    """What the Ingresses share goes into `ingress`, and the rest onto their paths. One that does not fit stays."""
    read = {each["metadata"]["name"]: found for each in ingresses if (found := _read_ingress(each))}
    if not read:
        return {}
    first_name, (first, _) = next(iter(read.items()))
    # A path can add to the annotations and have other hosts, but it cannot do without either, nor without TLS.
    read = {
        name: (settings, paths)
        for name, (settings, paths) in read.items()
        if settings.get("className") == first.get("className")
        and all((key in settings) == (key in first) for key in ("hosts", "tls"))
    }
    notes = [settings.get("annotations", {}) for settings, _ in read.values()]
    common = {key: value for key, value in notes[0].items() if all(each.get(key) == value for each in notes)}
    shared = non_empty(**first | {"annotations": common}) | ({"tls": first["tls"]} if "tls" in first else {})
    published: list[Config | str] = []
    for name, (settings, paths) in read.items():
        annotations = {key: value for key, value in settings.get("annotations", {}).items() if key not in common}
        own = {key: settings[key] for key in ("hosts", "tls") if settings.get(key) != shared.get(key)}
        own |= non_empty(annotations=annotations, ingressName=name if len(read) > 1 else None)
        for path in paths:
            is_plain = not own and path["pathType"] == "Prefix" and valid_keys(Http, {"paths": [path["path"]]})
            published.append(path["path"] if is_plain else path | own)
    name_key = non_empty(ingressName=first_name if len(read) == 1 and first_name != module else None)
    config = non_empty(paths=published, ingress=shared) | name_key
    return config if valid_keys(Http, config) == config else {}


def _read_ingress(ingress: Manifest) -> tuple[Config, list[Config]] | None:
    """Returns its settings and its paths, if every host has the same paths and the same certificate."""
    spec = ingress["spec"]
    rules, certificates = spec["rules"], spec.get("tls", [])
    paths, hosts = mappings_at(rules[0], "http", "paths"), [rule["host"] for rule in rules if "host" in rule]
    is_uniform = all(dig(rule, "http", "paths") == paths for rule in rules) and len(set(hosts)) in (0, len(rules))
    if not is_uniform or len(certificates) > 1 or (certificates and not hosts):
        return None
    settings = non_empty(
        className=spec.get("ingressClassName"),
        hosts=hosts,
        annotations=ingress["metadata"].get("annotations"),
    )
    settings |= {"tls": non_empty(secretName=certificates[0].get("secretName"))} if certificates else {}
    return settings, [
        {"path": each.get("path", "/"), "pathType": each.get("pathType", "ImplementationSpecific")} for each in paths
    ]
