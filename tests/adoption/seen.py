"""Works out what containers and their callers see, by the kubelet's rules. It uses nothing of Eventstack's.

Manifests as written and objects as the API server returns them give the same answer.
"""

import base64
import re

WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")
PROBE_DEFAULTS = {"initialDelaySeconds": 0, "timeoutSeconds": 1, "periodSeconds": 10, "failureThreshold": 3}


def seen(objects):
    """Returns a flat mapping, so that a failed comparison names the place. The objects share one namespace."""
    by_name = {(each["kind"], each["metadata"]["name"]): each for each in objects}
    found = {}
    for (kind, name), each in by_name.items():
        if kind in WORKLOADS:
            found |= {f"{kind} {name} {key}": value for key, value in _workload(each, by_name).items()}
        elif kind == "Service":
            found[f"Service {name}"] = _service(each["spec"], by_name)
        elif kind == "Ingress":
            found |= _routes(each["spec"], by_name)
        elif kind == "NetworkPolicy":
            rules = [[rule.get("from"), [port["port"] for port in rule.get("ports", ())]] for rule in _rules(each)]
            found[f"NetworkPolicy {name}"] = (
                list(_selected(each["spec"]["podSelector"].get("matchLabels"), by_name)),
                rules,
            )
        elif kind.endswith("RoleBinding"):
            role = by_name[each["roleRef"]["kind"], each["roleRef"]["name"]]
            found[f"{kind} {name}"] = [subject["name"] for subject in each["subjects"]], role["rules"]
        elif kind in ("ConfigMap", "Secret"):
            found[f"{kind} {name}"] = _content(each)
    return found


def differences(before, after):
    """A StatefulSet may gain a Service. Text that moves into a Secret may come back through a further variable."""
    keys = {
        *before,
        *(key for key in after if not re.search(r"^(Service|Secret) |\$(EVENTSTACK_)?(SECRET|TEXT|EARLIER)_\d+$", key)),
    }
    return {key: (before.get(key), after.get(key)) for key in sorted(keys) if before.get(key) != after.get(key)}


def claims_of(workload):
    spec, name = workload["spec"], workload["metadata"]["name"]
    first = spec.get("ordinals", {}).get("start", 0)
    ordinals = range(first, first + spec.get("replicas", 1))
    return [f"{each['metadata']['name']}-{name}-{n}" for each in spec.get("volumeClaimTemplates", ()) for n in ordinals]


def expand(text, variables):
    """Follows Kubernetes' expansion a character at a time."""
    result, at = "", 0
    while at < len(text):
        if text[at : at + 2] == "$$":
            result, at = result + "$", at + 2
        elif text[at : at + 2] == "$(" and (end := text.find(")", at)) >= 0:
            result, at = result + variables.get(text[at + 2 : end], text[at : end + 1]), end + 1
        else:
            result, at = result + text[at], at + 1
    return result


def _rules(policy):
    return policy["spec"].get("ingress") or ()


def _template(workload):
    return workload["spec"].get("jobTemplate", workload)["spec"]["template"]


def _content(holder, *, with_binary=True):
    if holder is None:
        return {}
    is_secret = holder["kind"] == "Secret"
    text, encoded = ("stringData", "data") if is_secret else ("data", "binaryData")
    binary = (holder.get(encoded) or {}) if with_binary or is_secret else {}
    decoded = {key: base64.b64decode(value or "").decode(errors="surrogateescape") for key, value in binary.items()}
    return decoded | (holder.get(text) or {})


def _workload(workload, objects):
    template, spec = _template(workload), workload["spec"]
    pod = template["spec"]
    found = {
        "count": spec.get("replicas", 1),
        "claims": claims_of(workload),
        "schedule": spec.get("schedule"),
        "peers": spec.get("serviceName"),
        "account": pod.get("serviceAccountName") or "default",
        "links": pod.get("enableServiceLinks", True),
        "hosts": [(each["ip"], host) for each in pod.get("hostAliases", ()) for host in each["hostnames"]],
        "security": pod.get("securityContext") or {},
        "restarts": pod.get("restartPolicy", "Always"),
        "start order": [(each["name"], each.get("restartPolicy")) for each in pod.get("initContainers", ())],
        "first container": pod["containers"][0]["name"],
    }
    containers = [*pod.get("initContainers", ()), *pod["containers"]]
    for container in containers:
        variables = _variables(container, template, objects)
        own = {
            "image": container["image"] if ":" in container["image"] else container["image"] + ":latest",
            "folder": container.get("workingDir"),
            "security": {
                key: value for key, value in (container.get("securityContext") or {}).items() if value is not False
            },
            "ports": {(each["containerPort"], each.get("protocol", "TCP")) for each in container.get("ports", ())},
            **{key: [expand(text, variables) for text in container.get(key, ())] for key in ("command", "args")},
            **{key: _probe(container[key], container) for key in container if key.endswith("Probe")},
            **{f"${name}": value for name, value in variables.items()},
            **{each["mountPath"].rstrip("/"): _mounted(each, pod, containers, objects) for each in _mounts(container)},
        }
        found |= {f"{container['name']} {key}": value for key, value in own.items()}
    return found


def _mounts(container):
    return container.get("volumeMounts", ())


def _variables(container, template, objects):
    variables = {}
    for source in container.get("envFrom", ()):
        kind, reference = (
            ("Secret", source["secretRef"]) if "secretRef" in source else ("ConfigMap", source["configMapRef"])
        )
        content = _content(objects.get((kind, reference["name"])), with_binary=False)
        variables |= {source.get("prefix", "") + key: value for key, value in content.items()}
    for entry in container.get("env", ()):
        field, source = next(iter(entry.get("valueFrom", {"": None}).items()))
        if not source:
            variables[entry["name"]] = expand(entry.get("value", ""), variables)
        elif field == "fieldRef":
            label = source["fieldPath"].removeprefix("metadata.labels['").removesuffix("']")
            variables[entry["name"]] = template["metadata"]["labels"].get(label, f"<{label}>")
        elif field == "resourceFieldRef":
            variables[entry["name"]] = f"<{source['resource']}>"
        else:
            content = _content(objects.get(("Secret" if field == "secretKeyRef" else "ConfigMap", source["name"])))
            if source["key"] in content or not source.get("optional"):
                variables[entry["name"]] = content[source["key"]]
    return variables


def _mounted(mount, pod, containers, objects):
    """Files are told by their content, and a writable volume by who shares it. A claim has no entry in `volumes`."""
    volume = next((each for each in pod.get("volumes", ()) if each["name"] == mount["name"]), None)
    part = mount.get("subPath") or None
    if volume is None:
        return "claim", mount["name"], part, mount.get("readOnly", False)
    if "emptyDir" in volume:
        users = {
            (each["name"], one["mountPath"])
            for each in containers
            for one in _mounts(each)
            if one["name"] == mount["name"]
        }
        return "empty", volume["emptyDir"], users, part, mount.get("readOnly", False)
    files = {}
    for source in volume.get("projected", {}).get("sources", [volume]):
        field = next(key for key in source if key != "name")
        settings = source[field]
        mode = volume.get("projected", settings).get("defaultMode", 0o644)
        if field == "downwardAPI":
            files |= {item["path"]: (item["fieldRef"]["fieldPath"], mode) for item in settings["items"]}
            continue
        name = settings.get("secretName") or settings["name"]
        content = _content(objects["Secret" if field == "secret" else "ConfigMap", name])
        paths = {item["path"]: item["key"] for item in settings.get("items", ())} or {key: key for key in content}
        files |= {path: (content[key], mode) for path, key in paths.items()}
    return files.get(part) if part else files


def _number(port, containers, protocol=None):
    ports = (each for container in containers for each in container.get("ports", ()))
    named = (each for each in ports if each.get("name") == port and protocol in (None, each.get("protocol", "TCP")))
    return port if isinstance(port, int) else next((each["containerPort"] for each in named), None)


def _probe(probe, container):
    ((kind, action),) = ((key, value) for key, value in probe.items() if isinstance(value, dict))
    port = "port" in action and _number(action["port"], [container])
    timing = {key: probe.get(key, default) for key, default in PROBE_DEFAULTS.items()}
    return kind, port, action.get("path"), action.get("command"), timing


def _selected(labels, objects):
    templates = {key: _template(each) for key, each in sorted(objects.items()) if key[0] in WORKLOADS}
    return {
        key: each for key, each in templates.items() if (labels or {}).items() <= each["metadata"]["labels"].items()
    }


def _service(spec, objects):
    found = {"type": spec.get("type", "ClusterIP"), "headless": spec.get("clusterIP") == "None"}
    for port in spec.get("ports", ()):
        protocol, target = port.get("protocol", "TCP"), port.get("targetPort", port["port"])
        behind = _selected(spec["selector"], objects).items()
        targets = {key: _number(target, each["spec"]["containers"], protocol) for key, each in behind}
        found[port["port"], protocol] = port.get("name"), targets
    return found


def _routes(spec, objects):
    routes = {}
    for rule in spec["rules"]:
        certificate = [each["secretName"] for each in spec.get("tls", ()) if rule["host"] in each["hosts"]]
        for path in rule["http"]["paths"]:
            name, port = (path["backend"]["service"][key] for key in ("name", "port"))
            ports = objects["Service", name]["spec"]["ports"]
            number = port.get("number") or next(each["port"] for each in ports if each.get("name") == port["name"])
            key = f"route {rule['host']}{path['path']} {path['pathType']}"
            routes[key] = name, number, certificate, spec.get("ingressClassName")
    return routes
