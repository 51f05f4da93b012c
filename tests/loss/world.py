"""One history's environment: its config, its servers, its ledger, and what earlier runs may have left in them."""

import contextlib
import copy
import http.client
import itertools
import json
import re
import ssl
from base64 import b64decode
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from sandbox.processes import wait_until
from tests.loss.oracle import Event, Ledger

_ABSENT = object()


def owner_of(name):
    """A stack's or broker's name begins those of its namespaces, streams and databases."""
    return re.split("[-_.]", name)[0]


@dataclass
class Config:
    stacks: dict = field(default_factory=dict)
    brokers: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    """What each `{env: …}` leads to."""
    allow_loss: tuple = field(default=(), compare=False)
    """As a run was given it."""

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

    def reverted(self, before, after):
        """As `git revert` makes it of the step from `before` to `after`. None for a conflict."""
        with contextlib.suppress(ValueError):
            parts = (_revert(*(vars(each)[key] for each in (self, before, after))) for key in ("stacks", "brokers"))
            env = self.env | {name: url for name, url in before.env.items() if url != after.env.get(name)}
            return Config(*parts, env).copy()
        return None


def _revert(now, before, after):
    if before in (after, now):
        return now
    if now == after:
        return before
    if not all(isinstance(each, dict) for each in (now, before, after)):
        raise ValueError("a later step changed the same")
    parts = {key: _revert(*(each.get(key, _ABSENT) for each in (now, before, after))) for key in now | before}
    return {key: part for key, part in parts.items() if part is not _ABSENT}


class Api:
    """Reads the cluster over one connection, since a history asks several times a second."""

    def __init__(self, kubeconfig):
        config = json.loads(kubeconfig.read_text())
        cluster, self._token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
        tls = ssl.create_default_context(cadata=b64decode(cluster["certificate-authority-data"]).decode())
        self._connection = http.client.HTTPSConnection(urlsplit(cluster["server"]).netloc, timeout=60, context=tls)
        self.close = self._connection.close

    def items(self, path):
        """Empty if the cluster has no such kind."""
        return wait_until(lambda: self._get(path), path)["items"]

    def _get(self, path):
        """None if it has to be asked again: the server closes an idle connection, and is slow to serve a new kind."""
        try:
            self._connection.request("GET", path, headers={"Authorization": f"Bearer {self._token}"})
            response = self._connection.getresponse()
            body = response.read()
        except (OSError, http.client.HTTPException):
            return self.close()
        return json.loads(body) if response.status == 200 else {"items": []} if response.status == 404 else None


class World:
    def __init__(self, rng, prefix, new_project, cluster, servers, kafka_url, postgres):
        self.rng, self.prefix, self.new_project, self.cluster = rng, prefix, new_project, cluster
        self.project, self.api = new_project(), Api(cluster.kubeconfig)
        self.servers = {server.url: server for server in servers}
        self.kafka_url, self.postgres = kafka_url, postgres
        self.config = Config()
        """What the next `up` is given."""
        self.deployed = [Config()]
        """The configs that live things may stem from: the last that succeeded, and each that ran in part since."""
        self.recorded = [Config()]
        """The same for the state. It differs from `deployed` while the state is lost or old."""
        self.is_settled = False
        """The project's config is the one that is deployed, and the state says so."""
        self.ledger, self._numbers = Ledger(), itertools.count(1)
        self.stalled = set()
        """The consumers that their pods do not read for now."""
        self.theme = ()
        """The kinds whose steps come more often."""
        self.things, self.namespaces, self.kinds = [], [], []
        self.lines, self.violations = [], []

    @property
    def state_is_current(self):
        return self.recorded == self.deployed

    def pick(self, choices):
        """None if there is no choice."""
        choices = list(choices)
        return self.rng.choice(choices) if choices else None

    def other(self, current, *choices):
        return self.pick(choice for choice in choices if choice != current)

    def chance(self, probability):
        return self.rng.random() < probability

    def log(self, sort, text):
        self.ledger.counts[sort] += 1
        self.lines.append(f"{len(self.lines) + 1:3} {sort:9} {text}")

    def report(self, violations):
        for violation in violations:
            self.violations.append(violation)
            self.log("BROKEN", violation)

    def live(self, *nouns):
        """Our own things of these kinds."""
        return [thing for thing in self.things if thing.is_ours and thing.name.noun in nouns]

    def objects(self, resource, group="/api/v1"):
        return [each for name in self.namespaces for each in self.api.items(f"{group}/namespaces/{name}/{resource}")]

    def look(self):
        """Waits for deletions that are under way, so that the run that began one answers for it."""

        def has_settled():
            found = [each for each in self.api.items("/api/v1/namespaces") if self.has(each)]
            self.namespaces = [each["metadata"]["name"] for each in found]
            return not any(map(is_going, found)) and not any(kind.is_changing() for kind in self.kinds)

        wait_until(has_settled, "deletions to end")
        self.things = []
        for kind in self.kinds:
            self.things += list(kind.observe())

    def has(self, manifest):
        return manifest["metadata"]["name"].startswith(self.prefix)

    def publish(self, url, subject):
        """Gives the event if a stream acknowledged it."""
        event = Event(next(self._numbers), subject)
        is_acknowledged = self.servers[url].send(subject, b"%d" % event.number)
        self.ledger.counts["acknowledged"] += is_acknowledged
        return event if is_acknowledged else None

    def read(self, url, consumer, count=None, answer="+ACK", *, waits=False):
        """Gives the numbers of the events that it answered. After a `-NAK`, the event is still owed."""
        server, numbers = self.servers[url], []
        for message in itertools.islice(server.receive(consumer.short, waits=waits), count):
            numbers.append(int(message.data))
            is_confirmed = server.answer(message, answer)
            if answer != "-NAK":
                self.ledger.deliver(consumer, url, numbers[-1], is_handled=is_confirmed)
        return numbers


def is_going(manifest):
    return "deletionTimestamp" in manifest["metadata"]
