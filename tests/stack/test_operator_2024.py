"""The plan against what the original operator made. F-numbers are the faults of that operator's reference."""

import re

import pytest
import yaml

from eventstack.stack.plan.restarts import pod_spec
from tests.stack.modules_2024 import stack_config
from tests.stack.planning import Planned, effective_env

KINDS = ("Deployment", "Service", "Ingress", "Job")
OURS = "promise 2: labels that select exactly what is ours"
RESTRICTED = "promise: defaults pass the restricted Pod Security level"
HASH = "F5, F6, F7: one salted hash over every value in use"
BOTH, LIGHT = ("multipod-latest", "monopod-latest"), ("monopod-latest",)

# Each pattern is matched against the whole name of a fact that differs.
DIFFERENCES = [
    (r".* labels/(eventstack\.dev/.*|app\.kubernetes\.io/managed-by|stack|formance\.com/monopod)", OURS, BOTH),
    (r"Deployment \S+ labels/app\.kubernetes\.io/name", OURS, BOTH),
    (r".* pod annotations/(stack\.formance\.cloud/volumes-hash|eventstack\.dev/values-hash)", HASH, BOTH),
    (r".*/securityContext/.*|.*/mounts//tmp", RESTRICTED, BOTH),
    (r".* pod/enableServiceLinks", "promise 5: a pod gets only the variables that the preview shows", BOTH),
    (r".*/control/env/ENCRYPTION_(KEY|IV)", "control's fault: one key for every installation", BOTH),
    (r".*/wallets/env/STORAGE_POSTGRES_CONN_STRING", "wallets' fault: it refers to an undefined variable", BOTH),
    (r".*/webhooks-worker/env/LISTEN", "F26: told to listen on :0", BOTH),
    (r"Job webhooks migrate name", "F11: an empty version in the name", BOTH),
    (r"Job \S+ create-database .*/(args|env/.*)", "F22: the script hides errors, and puts names into SQL", BOTH),
    (r"Job .*(restartPolicy|backoffLimit|terminationMessagePolicy)", "F12: a failure is reported and retried", BOTH),
    (r"Job .*/resources/.*", "promise: scheduling settings reach Jobs too", BOTH),
    (r"Deployment \S+ strategy", "promise 1: benthos asks never to run twice, which light mode dropped", LIGHT),
]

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


@pytest.mark.parametrize("case", BOTH)
def test_the_plan_matches_the_operator_but_for_the_listed_differences(case, shared_data):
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
    ours = all_facts(Planned(stack_config(*inputs), values, name=case).manifests)
    theirs = all_facts([yaml.safe_load(file.read_text()) for file in folder.glob("results/*/*.yaml")])

    differing = {name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name)}
    listed = [pattern for pattern, _, cases in DIFFERENCES if case in cases]
    unlisted = sorted(name for name in differing if not any(re.fullmatch(pattern, name) for pattern in listed))
    assert {name: (ours.get(name), theirs.get(name)) for name in unlisted} == {}
    assert [pattern for pattern in listed if not any(re.fullmatch(pattern, name) for name in differing)] == []
    assert len(theirs.keys() - differing) > 500
