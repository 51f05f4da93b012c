"""What the tests compare before a takeover and after it."""

import json

KINDS = "deployments,services,ingresses,configmaps,secrets,networkpolicies"


def objects_in(cluster, name):
    found = json.loads(cluster.kubectl("get", KINDS, "-ojson", "--show-managed-fields", namespace=name))["items"]
    found.append(cluster.get("namespace", name))
    return {f"{each['kind']} {each['metadata']['name']}": each for each in found}


def as_written(live):
    metadata = live["metadata"]
    notes = {key: value for key, value in metadata.get("annotations", {}).items() if "/revision" not in key}
    writers = {each["manager"] for each in metadata.get("managedFields", ())} - {"kube-controller-manager"}
    marks = (metadata["uid"], metadata.get("labels"), notes, metadata.get("ownerReferences"), writers)
    return marks, live.get("spec"), live.get("data")
