"""Steers the pods of Jobs on the simulated node, through the stages in sandbox/stages.yaml."""

from sandbox.processes import wait_until

OUTCOME, MESSAGE = "sandbox/outcome", "sandbox/message"


class Jobs:
    """`match` is any part of a Job's name."""

    def __init__(self, cluster, unique):
        self._cluster, self._unique = cluster, unique

    def held_namespace(self, prefix="jobs"):
        """A name for a namespace in which every Job keeps running until it is released or failed."""
        return f"{self._unique(prefix)}-held"

    def _held_pods(self, namespace, match):
        return [
            pod["metadata"]
            for pod in self._cluster.items("pods", namespace, "job-name")
            if pod["status"]["phase"] == "Running"
            and match in pod["metadata"]["labels"]["job-name"]
            and pod["metadata"].get("annotations", {}).get(OUTCOME, "hold") == "hold"
            and "deletionTimestamp" not in pod["metadata"]
        ]

    def running(self, namespace, match=""):
        """The names of the Jobs that are being held now."""
        return sorted(pod["labels"]["job-name"] for pod in self._held_pods(namespace, match))

    def wait(self, namespace, match=""):
        return wait_until(lambda: self.running(namespace, match), f"a running Job {match!r} in {namespace}")

    def release(self, namespace, match=""):
        """Waits for a matching Job to run, lets all that match succeed, and returns their names."""
        return self._end(namespace, match, {OUTCOME: "succeed"})

    def fail(self, namespace, match="", message="simulated failure"):
        """Like `release`. It fails one pod: a Job that has retries left starts another, which is held in turn."""
        return self._end(namespace, match, {OUTCOME: "fail", MESSAGE: message})

    def release_all(self, namespace, run):
        """Releases Jobs as they come until the background `run` ends, and returns their names in that order."""
        released = []

        def step():
            if self.running(namespace):
                released.extend(self.release(namespace))
            return not run.running

        wait_until(step, "the run to end", timeout=600)
        return released

    def _end(self, namespace, match, annotations):
        pods = wait_until(lambda: self._held_pods(namespace, match), f"a running Job {match!r} in {namespace}")
        for pod in pods:
            self._cluster.patch("pod", pod["name"], {"metadata": {"annotations": annotations}}, namespace)
        return sorted(pod["labels"]["job-name"] for pod in pods)
