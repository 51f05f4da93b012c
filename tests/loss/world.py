"""One history's environment: its config, its servers, and what earlier runs may have left in them."""

import copy
import json
from dataclasses import dataclass, field

from sandbox.processes import wait_until


def owner_of(name):
    """A stack's or broker's name begins those of its namespaces and streams."""
    return name.partition("-")[0]


@dataclass
class Config:
    stacks: dict = field(default_factory=dict)
    brokers: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    """What each `{env: …}` leads to."""

    @property
    def owners(self):
        return self.stacks | self.brokers

    def namespace(self, stack):
        return self.stacks[stack].get("namespace", stack)

    def url(self, connection):
        url = connection["url"]
        return url if isinstance(url, str) else self.env[url["env"]]

    def copy(self):
        return copy.deepcopy(self)


class World:
    def __init__(self, rng, prefix, project, cluster, servers, kafka_url):
        self.rng, self.prefix, self.project, self.cluster = rng, prefix, project, cluster
        self.servers = {server.url: server for server in servers}
        self.kafka_url = kafka_url
        self.config = Config()
        """What the next `up` is given."""
        self.deployed = [Config()]
        """The configs that live things may stem from: the last that succeeded, and each that ran in part since."""
        self.recorded = [Config()]
        """The same for the state. It differs from `deployed` while the state is lost or old."""
        self.things = []
        self._objects = []

    @property
    def state_is_current(self):
        return self.recorded == self.deployed

    def pick(self, choices):
        """None if there is no choice."""
        choices = list(choices)
        return self.rng.choice(choices) if choices else None

    def other(self, current, *choices):
        return self.pick(choice for choice in choices if choice != current)

    def live(self, *nouns):
        """Our own things of these kinds."""
        return [thing for thing in self.things if thing.is_ours and thing.name.noun in nouns]

    def objects(self, kind):
        return [each for each in self._objects if each["kind"] == kind]

    def look(self, kinds):
        """Waits for deletions that are under way, so that the run that began one answers for it."""
        resources = ",".join(["namespaces", *(resource for kind in kinds for resource in kind.resources)])

        def has_settled():
            found = json.loads(self.cluster.kubectl("get", resources, "--all-namespaces", "--output=json"))["items"]
            self._objects = [
                each
                for each in found
                if each["metadata"].get("namespace", each["metadata"]["name"]).startswith(self.prefix)
            ]
            return not any("deletionTimestamp" in each["metadata"] for each in self._objects)

        wait_until(has_settled, "deletions to end")
        self.things = [thing for kind in kinds for thing in kind.observe()]
