"""Reads what the operator made of a case, and lists where a namespace differs from it."""

import base64
import re

from tests.stack.planning import expand

KINDS = ("Deployment", "Service", "Ingress", "PodDisruptionBudget", "NetworkPolicy", "Job")
_ASSIGNED = ("clusterIP", "clusterIPs")
_OURS = re.compile(r"eventstack\.dev/|app\.kubernetes\.io/managed-by|pulumi\.com/|deployment\.kubernetes\.io/")
_OF_THE_JOB_CONTROLLER = re.compile(r"(batch\.kubernetes\.io/)?(controller-uid|job-name)$")


def secret_values(objects):
    return {
        each["metadata"]["name"]: each.get("stringData")
        or {key: base64.b64decode(value).decode() for key, value in each.get("data", {}).items()}
        for each in objects
        if each["kind"] == "Secret"
    }


def variables(container, secrets):
    """What the process sees. An empty variable counts as unset for Formance's programs."""
    found = {}
    for entry in container.get("env", ()):
        source = entry.get("valueFrom", {})
        if reference := source.get("secretKeyRef"):
            value = secrets[reference["name"]][reference["key"]]
            is_random = entry["name"] == "STACK_CLIENT_SECRET" and re.fullmatch(r"[-0-9a-f]{36}", value)
            found[entry["name"]] = f"<a UUID in {reference['name']}>" if is_random else value
        else:
            field = source.get("fieldRef")
            found[entry["name"]] = f"<{field['fieldPath']}>" if field else expand(entry.get("value", ""), found)
    return {name: value for name, value in found.items() if value}


def is_broker_job(manifest):
    return manifest["kind"] == "Job" and "nats-box" in _container(manifest)["image"]


def _container(manifest):
    (container,) = manifest["spec"]["template"]["spec"]["containers"]
    return container


def _name(manifest, secrets):
    """A Job's own name starts with a random id in one, and holds the version in the other."""
    if manifest["kind"] != "Job":
        return manifest["metadata"]["name"]
    container = _container(manifest)
    module = variables(container, secrets)["POSTGRES_DATABASE"].rpartition("-")[2]
    return f"{module}-{container['name']}"


def _own_metadata(metadata):
    return {
        part: {
            key: value
            for key, value in (metadata.get(part) or {}).items()
            if not _OURS.match(key) and not _OF_THE_JOB_CONTROLLER.match(key)
        }
        for part in ("labels", "annotations")
    }


def _with_pod(manifest, secrets):
    """The spec, with a volume at its mount, a port as its number, and variables as their values."""
    spec, container = dict(manifest["spec"]), dict(_container(manifest))
    template = spec.pop("template")
    pod = {key: value for key, value in template["spec"].items() if key != "containers"}
    volumes = {each["name"]: each | {"name": None} for each in pod.pop("volumes", ())}
    mounts = {each["mountPath"]: each | volumes[each["name"]] for each in container.pop("volumeMounts", ())}
    numbers = {port["name"]: port["containerPort"] for port in container.get("ports", ())}
    for probe in (name for name, value in container.items() if name.endswith("Probe") and "httpGet" in value):
        request = container[probe]["httpGet"]
        container[probe] = container[probe] | {
            "httpGet": request | {"port": numbers.get(request["port"], request["port"])}
        }
    container |= {"env": variables(container, secrets), "mounts": mounts}
    if manifest["kind"] == "Job":
        spec.pop("selector", None)
    return spec | {"pod": pod | _own_metadata(template.get("metadata", {})), "container": container}


def _flatten(value, path):
    if not isinstance(value, dict):
        return {} if value is None else {path: value}
    return {key: leaf for name, item in value.items() for key, leaf in _flatten(item, f"{path}.{name}").items()}


def _fields(objects):
    secrets, found = secret_values(objects), {}
    for each in objects:
        if each["kind"] in (*KINDS, "Namespace") and not is_broker_job(each):
            spec = _with_pod(each, secrets) if "template" in each["spec"] else each["spec"]
            body = _own_metadata(each["metadata"]) | {key: spec[key] for key in spec if key not in _ASSIGNED}
            name = f"{each['kind']}/{_name(each, secrets)}"
            assert name not in found
            found[name] = _flatten(body, "")
    return found


def differences(expected, actual):
    """By `Kind/name field`, each with the two values."""
    theirs, ours = _fields(expected), _fields(actual)
    found = {name: (name in theirs, name in ours) for name in theirs.keys() ^ ours.keys()}
    for name in theirs.keys() & ours.keys():
        for path in theirs[name].keys() | ours[name].keys():
            pair = theirs[name].get(path), ours[name].get(path)
            if pair[0] != pair[1]:
                found[f"{name} {path[1:]}"] = pair
    return found


def named_by_jobs(expected):
    """The streams, as (subjects, replicas), and the consumers, as (group, target, filters), that the Jobs ask for."""
    streams, consumers = {}, {}
    for job in filter(is_broker_job, expected):
        env, task = variables(_container(job), {}), _container(job)["name"]
        if task == "create-topic":
            streams[env["STREAM"]] = ([env.get("SUBJECT", f"{env['STREAM']}.*")], int(env["REPLICAS"]))
        elif task == "create-consumer" and "SERVICE" in env:
            stream = f"{env['STACK']}-{env['SERVICE']}"
            consumers[stream, env["NAME"]] = (env["NAME"], f"{env['STACK']}-{env['NAME']}", [stream])
        elif task == "create-consumer":
            target = f"{env['STREAM']}-{env['NAME']}"
            consumers[env["STREAM"], env["NAME"]] = (env["DELIVER"], target, env["SUBJECTS"].split())
    return streams, consumers
