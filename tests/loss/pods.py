"""Plays the pods while Pulumi runs. Nothing runs on the simulated node, so this does what each live pod's spec says."""

import base64
import time
from dataclasses import dataclass
from urllib.parse import urlencode

from sandbox.processes import last_lines
from tests.loss.oracle import Name

_PAUSE = 0.2
_TIMEOUT = 240


@dataclass(frozen=True)
class Pod:
    manifest: dict
    env: dict
    """As at its start: a pod does not see a later change to a Secret."""

    @property
    def metadata(self):
        return self.manifest["metadata"]

    @property
    def is_job(self):
        return "job-name" in self.metadata["labels"]

    @property
    def subjects(self):
        topic = self.env.get("PUBLISHER_TOPIC_MAPPING", "").removeprefix("*:")
        return [*topic.split(), *self.env.get("NATS_SUBJECTS", "").split()]


class Pods:
    def __init__(self, world):
        self._world, self._pods = world, {}
        stacks = ",".join(world.prefix + letter for letter in "abz")
        self._path = "/api/v1/pods?" + urlencode({"labelSelector": f"eventstack.dev/stack in ({stacks})"})

    def play(self, run, must_end=lambda: False):
        """Until the run ends, and once more. Gives each acknowledged event, with whether a pod of this run sent it."""
        events, old, deadline = [], set(self._pods), time.monotonic() + _TIMEOUT
        # Reading first leaves a message waiting at most times, and publishing first leaves none.
        reads_first, is_last = self._world.chance(0.5), False
        while not is_last:
            is_last = not run.running
            sent = self._act(reads_first)
            # A pod may have gone since it was seen. Only if it is still there could it have sent the event.
            self.look()
            events += [(event, uid not in old) for event, uid in sent if uid in self._pods]
            if run.running and time.monotonic() > deadline:
                self._world.report([f"a run hangs:\n{last_lines(run.kill().text)}"])
            elif run.running and must_end():
                run.kill()
            time.sleep(0 if is_last else _PAUSE)
            self.look()
        return events

    def look(self):
        running = [each for each in self._world.api.items(self._path) if each["status"]["phase"] == "Running"]
        known = {uid: pod.env for uid, pod in self._pods.items()}
        self._pods = {
            (uid := each["metadata"]["uid"]): Pod(each, known[uid] if uid in known else self._variables(each))
            for each in running
        }

    def _variables(self, pod):
        env = {}
        for variable in pod["spec"]["containers"][0].get("env", ()):
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                query = urlencode({"fieldSelector": f"metadata.name={reference['name']}"})
                for secret in self._world.api.items(
                    f"/api/v1/namespaces/{pod['metadata']['namespace']}/secrets?{query}"
                ):
                    env[variable["name"]] = base64.b64decode(secret["data"].get(reference["key"], "")).decode()
            else:
                env[variable["name"]] = variable.get("value", "").replace("$$", "$")
        return env

    def _act(self, reads_first):
        for kind in self._world.kinds:
            kind.watch([*self._pods.values()])
        on_nats = [(pod, url) for pod in self._pods.values() if (url := self._server(pod)) and not pod.is_job]
        if reads_first:
            self._read(on_nats)
        sent = [(self._world.publish(url, each), pod.metadata["uid"]) for pod, url in on_nats for each in pod.subjects]
        if not reads_first:
            self._read(on_nats)
        return [(event, uid) for event, uid in sent if event]

    def _server(self, pod):
        url = pod.env.get("NATS_URL") or pod.env.get("PUBLISHER_NATS_URL")
        return url if url in self._world.servers else None

    def _read(self, on_nats):
        for pod, url in on_nats:
            keys = pod.env.get("NATS_CONSUMERS", "").split()
            for topic in pod.env.get("TOPICS", "").split():
                streams = self._world.servers[url].api("STREAM.NAMES", {"subject": topic})["streams"] or ()
                keys += [f"{stream}/{pod.env['PUBLISHER_QUEUE_GROUP']}" for stream in streams]
            for consumer in (Name(pod.env["STACK"], "consumer", key) for key in keys):
                if consumer not in self._world.stalled:
                    self._world.read(url, consumer)
