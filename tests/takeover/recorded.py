"""Puts the recorded v3.2 stack into the cluster as the operator left it, owners and finalizers included."""

import threading
from contextlib import contextmanager

import yaml

from eventstack.formance.crds import API_VERSION
from eventstack.model.kubernetes.manifests import ObjectId, identify
from tests.formance.operator_cases import named_by_jobs

_ASSIGNED = ("uid", "resourceVersion", "creationTimestamp", "generation")
_MODULE_KINDS = {"transactionplane": "TransactionPlane"}


def record(kind, name, **spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def owned(manifest, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True, "blockOwnerDeletion": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [reference]}}


class RecordedStack:
    def __init__(self, api, folder, name, nats_url, *, only_records=False):
        self.api, self.name, self.records = api, name, {}
        self._folder, self._address = folder, nats_url.removeprefix("nats://")
        self._add_records(self._read("full-v3.2/live.yaml")[0]["items"])
        self.create(record("Settings", f"{name}-policies", stacks=[name], key="networkpolicies.enabled", value="true"))
        if only_records:
            return
        self.made = self._read("full-v3.2/expected.yaml")
        policies = [each for each in self._read("ingress-tls/expected.yaml") if each["kind"] == "NetworkPolicy"]
        jobs = [each for each in self.made if each["kind"] == "Job"]
        for each in (*(each for each in self.made if each not in jobs), *policies, jobs[0]):
            self.create(owned(self._of_this_recording(each), self._owner_of(each)))

    def _read(self, path):
        text = (self._folder / path).read_text().replace("acme", self.name).replace(": v3.2\n", f": {self.name}\n")
        text = text.replace("nats.infra.svc:4222?replicas=3", self._address)
        return list(yaml.load_all(text, yaml.CSafeLoader))

    def create(self, manifest):
        path = self.api.path(*identify(manifest)._replace(name=""))
        return self.api.request("POST", path, {"fieldManager": "manager"}, body=manifest)

    def _add_records(self, waiting):
        uids = {}
        while waiting:
            each = waiting.pop(0)
            metadata, owners = each["metadata"], each["metadata"].get("ownerReferences", [])
            if any(owner["uid"] not in uids for owner in owners):
                waiting.append(each)
                continue
            own = {key: value for key, value in metadata.items() if key not in _ASSIGNED}
            own["ownerReferences"] = [owner | {"uid": uids[owner["uid"]]} for owner in owners]
            made = self.records[each["kind"], metadata["name"]] = self.create(each | {"metadata": own})
            uids[metadata["uid"]] = made["metadata"]["uid"]
            if "status" in each:
                self.api.patch(identify(made), {"status": each["status"]}, "status")

    def _owner_of(self, manifest):
        """The recording has no owners. These are the ones that the operator's source sets."""
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        if kind in ("Namespace", "NetworkPolicy"):
            return self.records["Stack", self.name]
        if kind == "Secret":
            return self.records["AuthClient", name.removeprefix("auth-client-")]
        if kind == "Job":
            return self.records["Database", f"{self.name}-ledger"]
        module = name.partition("-")[0]
        api = self.records.get(("GatewayHTTPAPI", f"{self.name}-{module}")) if kind == "Service" else None
        return api or self.records[_MODULE_KINDS.get(module, module.title()), self.name]

    def _of_this_recording(self, manifest):
        """The two files are of two runs, each with random values of its own."""
        if manifest["kind"] == "Secret":
            client = self._owner_of(manifest)["spec"]
            return manifest | {"stringData": {key: client[key] for key in ("id", "secret")}}
        if manifest["kind"] == "Job":
            template = {"spec": manifest["spec"]["template"]["spec"]}
            return manifest | {"spec": {"template": template}}
        return manifest

    def add_to_broker(self, nats):
        """With the settings of the operator's `nats` commands."""
        streams, consumers = named_by_jobs(self.made)
        for name, (subjects, _) in streams.items():
            nats.add(name, subjects=subjects, retention="interest", allow_direct=False)
        for (stream, name), (group, target, filters) in consumers.items():
            settings = {"deliver_group": group, "deliver_subject": target, "max_ack_pending": 1024}
            nats.add(f"{stream}/{name}", filter_subjects=filters, **settings)

    def now(self, kind, name=None):
        return self.api.get(ObjectId(API_VERSION, kind, None, name or self.name))

    @contextmanager
    def confirming_a_pause(self):
        """Stands in for the operator in that alone."""
        has_ended = threading.Event()

        def confirm():
            while not has_ended.wait(0.2):
                if "formance.com/skip" in (stack := self.now("Stack"))["metadata"].get("annotations", {}):
                    for module in map(self.now, stack["status"]["modules"]):
                        conditions = [each | {"reason": "Skipped"} for each in module["status"]["conditions"]]
                        self.api.patch(identify(module), {"status": {"conditions": conditions}}, "status")
                    return

        thread = threading.Thread(target=confirm)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()
