"""The plan against what the original operator made. F-numbers are the faults of that operator's reference."""

import re

import pytest
import yaml

from eventstack.model.kubernetes.workloads import pod_spec
from tests.stack.hardening import CREATE_DATABASE, CREATE_DATABASE_ARGS, POD_SECURITY, WEAKENINGS, is_pinned
from tests.stack.modules_2024 import stack_config
from tests.stack.planning import Planned, effective_env

KINDS = ("Deployment", "Service", "Ingress", "Job")
OURS = "promise 2: labels that select exactly what is ours"
RESTRICTED = "promise: defaults pass the restricted Pod Security level"
HASH = "F5, F6, F7: one salted hash over every value in use"
CASES = ("multipod-latest", "monopod-latest")

CONTAINER_SECURITY = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities/drop": ["ALL"]}
PSQL_VARIABLES = CREATE_DATABASE | {
    "MAINTENANCE_URI": "postgresql://root@localhost:5432/postgres?sslmode=disable",
    "POSTGRES_(HOST|PORT|USERNAME|PASSWORD|URI|NO_DATABASE_URI)": None,
}
PSQL = r"Job \S+ create-database pod/containers/create-database"

# By reason: patterns for the whole name of a fact that differs, each with our value. None where we leave it out.
DIFFERENCES = {
    OURS: {
        r".* labels/eventstack\.dev/stack": "<stack>",
        r".* labels/eventstack\.dev/module": "<module>",
        r".* labels/eventstack\.dev/step": "<step>",
        r".* labels/eventstack\.dev/layout": "<layout>",
        r".* labels/app\.kubernetes\.io/managed-by": "eventstack",
        r".* labels/(stack|formance\.com/monopod)": None,
        r"Deployment \S+ labels/app\.kubernetes\.io/name": "<object>",
    },
    HASH: {
        r".* pod annotations/stack\.formance\.cloud/volumes-hash": None,
        r".* pod annotations/eventstack\.dev/values-hash": re.compile("[0-9a-f]{32}"),
    },
    RESTRICTED: {
        **{f".* pod/securityContext/{key}": value for key, value in POD_SECURITY.items()},
        **{f".*/containers/.*/securityContext/{key}": value for key, value in CONTAINER_SECURITY.items()},
        ".*/mounts//tmp": (None, None),
    },
    "promise 5: a pod gets only the variables that the preview shows": {".* pod/enableServiceLinks": False},
    "control's fault: one key for every installation": {
        ".*/control/env/ENCRYPTION_KEY": "<generated control-cookies/key>",
        ".*/control/env/ENCRYPTION_IV": "<generated control-cookies/iv>",
    },
    "wallets' fault: it refers to an undefined variable": {".*/wallets/env/STORAGE_POSTGRES_CONN_STRING": None},
    "F26: told to listen on :0": {".*/webhooks-worker/env/LISTEN": None},
    "F11: an empty version in the name": {"Job webhooks migrate name": "webhooks-latest-db-migration"},
    "F22: the script hides errors, and puts names into SQL": {
        f"{PSQL}/args": CREATE_DATABASE_ARGS,
        **{f"{PSQL}/env/{name}": value for name, value in PSQL_VARIABLES.items()},
    },
    "F12: a failure is reported and retried": {
        "Job .*/restartPolicy": "Never",
        r"Job \S+ create-database backoffLimit": 1,
        r"Job \S+ migrate backoffLimit": 0,
        "Job .*/terminationMessagePolicy": "FallbackToLogsOnError",
    },
    "promise: scheduling settings reach Jobs too": {
        "Job .*/resources/requests/cpu": "100m",
        "Job .*/resources/requests/memory": "50Mi",
    },
    "promise 1: benthos asks never to run twice, which light mode dropped": {
        "Deployment monopod-latest strategy": "[('/type', 'Recreate')]"
    },
}
PINS = {pattern: value for pins in DIFFERENCES.values() for pattern, value in pins.items()}

SERVER_DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": 30,
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "restartPolicy": "Always",
    "scheme": "HTTP",
    "successThreshold": 1,
    "type": "ClusterIP",
    "sessionAffinity": "None",
    "internalTrafficPolicy": "Cluster",
    "ipFamilies": ["IPv4"],
    "ipFamilyPolicy": "SingleStack",
}


def flatten(tree, path):
    if not isinstance(tree, dict):
        return {path: tree}
    kept = {key: value for key, value in tree.items() if value != SERVER_DEFAULTS.get(key, {})}
    return {name: leaf for key, value in kept.items() for name, leaf in flatten(value, f"{path}/{key}").items()}


def container_facts(container, pod, manifests):
    volumes = {volume["name"]: volume for volume in pod.get("volumes", ())}
    mounts = {
        mount["mountPath"]: (volumes[mount["name"]].get("configMap", {}).get("name"), mount.get("readOnly"))
        for mount in container.get("volumeMounts", ())
    }
    facts = {key: value for key, value in container.items() if key != "volumeMounts"}
    # The operator sets this, but the API server that recorded the files was too old to keep it.
    facts.get("livenessProbe", {}).pop("terminationGracePeriodSeconds", None)
    ports = [port["containerPort"] for port in container.get("ports", ())]
    return facts | {"env": effective_env(container, manifests), "mounts": mounts, "ports": ports}


def workload_facts(manifest, manifests):
    spec, pod = manifest["spec"], pod_spec(manifest)
    metadata = spec["template"]["metadata"]
    containers = {each["name"]: container_facts(each, pod, manifests) for each in pod["containers"]}
    facts = {
        "pod": {key: value for key, value in pod.items() if key != "volumes"} | {"containers": containers},
        "pod labels": {key: value for key, value in metadata["labels"].items() if key != "job-name"},
        "pod annotations": metadata.get("annotations", {}),
    }
    if manifest["kind"] == "Job":
        return facts | {"backoffLimit": spec["backoffLimit"]}
    return facts | {
        "selector": spec["selector"],
        "strategy": str(sorted(flatten(spec["strategy"], "").items())),
        "replicas": spec.get("replicas", 1),
    }


def service_facts(manifest):
    # A target named `http` is the container's port of that name, whose number the Deployment's facts hold.
    ports = [
        port | {"targetPort": port["port"]} if port["targetPort"] == "http" else port
        for port in manifest["spec"]["ports"]
    ]
    return {"spec": manifest["spec"] | {"ports": ports}}


def all_facts(manifests):
    found = {}
    for manifest in (each for each in manifests if each["kind"] in KINDS):
        kind, metadata = manifest["kind"], manifest["metadata"]
        title = f"{kind} {metadata['name']}"
        if kind == "Job":
            title = f"Job {metadata['name'].split('-')[0]} {pod_spec(manifest)['containers'][0]['name']}"
        facts = {key: metadata.get(key, {}) for key in ("name", "namespace", "labels", "annotations")}
        if kind in ("Deployment", "Job"):
            facts |= workload_facts(manifest, manifests)
        else:
            facts |= service_facts(manifest) if kind == "Service" else {"spec": manifest["spec"]}
        for key, value in facts.items():
            found |= flatten(value, f"{title} {key}")
    return found


def planned_and_recorded(case, shared_data):
    folder = shared_data / "formance-2024" / case
    inputs = [
        yaml.safe_load((folder / f"{n}.yaml").read_text())["spec"] for n in ("stack", "configuration", "versions")
    ]
    values = {
        "config postgres": inputs[1]["services"]["ledger"]["postgres"]["password"],
        "generated auth-secret/signingKey": "fake-rsa-key",
        **{
            f"generated auth-client-{case}-{n}/secret": "mocked-secret" for n in ("control", "wallets", "orchestration")
        },
    }
    recorded = [yaml.safe_load(file.read_text()) for file in folder.glob("results/*/*.yaml")]
    return Planned(stack_config(*inputs), values, name=case).manifests, all_facts(recorded)


def differing(ours, theirs):
    return {name: ours.get(name) for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name)}


def unexplained(case, differences):
    def has_its_value(name, value):
        _, title, step, *_ = name.split(" ")
        layout = "light" if case == "monopod-latest" else "separate"
        names = {"stack": case, "object": title, "module": title.partition("-")[0], "step": step, "layout": layout}
        return any(re.fullmatch(pattern, name) and is_pinned(value, pin, **names) for pattern, pin in PINS.items())

    return {name: value for name, value in differences.items() if not has_its_value(name, value)}


def test_the_plan_matches_the_operator_but_for_the_listed_values(shared_data):
    names = set()
    for case in CASES:
        manifests, theirs = planned_and_recorded(case, shared_data)
        found = differing(all_facts(manifests), theirs)
        assert unexplained(case, found) == {}
        assert len(theirs.keys() - found.keys()) > 500
        names |= found.keys()
    assert [pattern for pattern in PINS if not any(re.fullmatch(pattern, name) for name in names)] == []


@pytest.mark.parametrize("weakening", WEAKENINGS)
def test_the_comparison_refuses_a_weakened_pod(weakening, shared_data):
    manifests, theirs = planned_and_recorded(CASES[0], shared_data)
    with_pods = [each for each in manifests if each["kind"] in ("Deployment", "Job")]
    for manifest in with_pods:
        WEAKENINGS[weakening](pod_spec(manifest))
    assert len(unexplained(CASES[0], differing(all_facts(manifests), theirs))) == len(with_pods) > 20
