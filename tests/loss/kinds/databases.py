"""The module `till`, which has a database on a real PostgreSQL, one pod at most, and a generated value.

Its Jobs are held until they have been played: one with psql is run here, and a migration is noted.
"""

import os
import subprocess
from collections import defaultdict

from sandbox import tools
from sandbox.processes import LOOPBACK, free_port
from tests.loss.kinds.kind import Kind, edit, toggle
from tests.loss.manifests import worker
from tests.loss.oracle import Name, Thing
from tests.loss.world import is_going, owner_of
from tests.support.jobs import MESSAGE, OUTCOME


class Postgres:
    """It starts when a history first needs it."""

    def __init__(self, scope):
        self._scope, self._server, self._port = scope, None, free_port()
        self.url = f"postgresql://admin@{LOOPBACK}:{self._port}"

    def _start(self):
        data = self._scope.folder(f"postgres-{self._port}") / "data"
        as_user = ["unshare", "--user", "--map-user=1000"] if os.geteuid() == 0 else []  # it refuses root
        self._scope.run([*as_user, tools.path("initdb"), "--no-sync", "--no-locale", "--username=admin", data])
        options = [
            f"--port={self._port}",
            f"--listen_addresses={LOOPBACK}",
            "--unix_socket_directories=",
            "--fsync=off",
        ]
        self._server = self._scope.start(data.parent.name, [*as_user, tools.path("postgres"), "-D", data, *options])
        self._server.wait_until(lambda: "ready to accept" in self._server.log.read_text(), "PostgreSQL to start")

    def close(self):
        if self._server:
            self._server.stop()

    def sql(self, statement):
        command = [tools.path("psql"), "-XAt", f"{self.url}/postgres", "-c", statement]
        return self._scope.run(command).split() if self._server else []

    def run(self, command, env):
        """A pod's own command."""
        assert env["MAINTENANCE_URI"].startswith(self.url)
        if not self._server:
            self._start()
        command = [each.replace("$$", "$").replace("/dev/termination-log", os.devnull) for each in command]
        env = {name: value.replace("/dev/termination-log", os.devnull) for name, value in env.items()}
        env["PATH"] = f"{tools.path('psql').parent}:{os.defpath}"
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def till(world, **settings):
    postgres = {"url": world.postgres.url, "password": {"env": "PULUMI_CONFIG_PASSPHRASE"}}
    return worker(postgres=postgres, database={"migrate": {}}, podAnnotations={OUTCOME: "hold"}, **settings)


def _tills(config):
    return {name: stack["modules"]["till"] for name, stack in config.stacks.items() if "till" in stack["modules"]}


def _databases(config):
    return {
        Name(name, "database", f"{each['database'].get('name', f'{name}-till')}.database"): each
        for name, each in _tills(config).items()
    }


class Databases(Kind):
    nouns = ("database",)

    def __init__(self, world):
        super().__init__(world)
        self._played, self._overlap = set(), None
        self._migrators = defaultdict(set)
        """By database, the environments that have migrated it since it was made."""

    def furnish_stack(self, name, stack):
        if name.endswith("a") and (self.is_theme or self.world.chance(0.2)):
            stack["modules"]["till"] = self._new_till()
            stack |= {"ephemeral": True} if self.world.chance(0.3) else {}

    def _new_till(self):
        secrets = {"keys": {"data": {"token": {"generate": "password"}}}}
        return till(self.world, single=True, secrets=secrets, labels={"example.com/single": "true"})

    def is_valid(self, config):
        stacks = config.stacks
        return not any(each.get("moved") and stacks[name].get("ephemeral") for name, each in _tills(config).items())

    def declared(self, config):
        return _databases(config)

    def observe(self):
        rows = self.world.postgres.sql(
            f"SELECT datname, oid FROM pg_database WHERE datname LIKE '{self.world.prefix}%'"
        )
        live = dict(row.split("|") for row in rows)
        self._migrators = defaultdict(set, {name: each for name, each in self._migrators.items() if name in live})
        for name, oid in sorted(live.items()):
            yield Thing(Name(owner_of(name), "database", f"{name}.database"), "PostgreSQL", frozenset([("oid", oid)]))
        for secret in (each for each in self.world.objects("secrets") if each["metadata"]["name"] == "till-keys"):
            name = Name(f"{self.world.prefix}a", "name", "till.renamedFrom")
            yield Thing(name, "the state", also_has=frozenset(secret["data"].values()))

    def endangered(self, config):
        wanted, formers = _databases(config), [*self.world.recorded, *self.world.deployed]
        for name in {name for each in formers for name in _databases(each)} - wanted.keys() if wanted else ():
            yield next((each for each in self.world.live("database") if each.name == name), Thing(name, "the state"))
        for stack, module in _tills(config).items():
            if not module.get("moved") and any(_tills(each).get(stack, {}).get("moved") for each in formers):
                yield Thing(Name(stack, "name", "till.renamedFrom"), "the state")

    def stranded(self, config):
        for thing in self.world.live("database"):
            stack, formers = thing.name.owner, [_databases(each).get(thing.name) for each in self.world.recorded]
            needed = (*formers, _tills(config).get(stack), config.stacks.get(stack))
            if thing.name not in _databases(config) and all(each and not each.get("disabled") for each in needed):
                yield thing

    def watch(self, pods):
        single = [each.metadata for each in pods if not each.is_job and "example.com/single" in each.metadata["labels"]]
        self._overlap = [f"{each['namespace']}/{each['name']}" for each in single] if single[1:] else self._overlap
        for pod in (each for each in pods if each.is_job and each.metadata["uid"] not in self._played):
            if pod.metadata.get("annotations", {}).get(OUTCOME) == "hold" and not is_going(pod.manifest):
                self._played.add(pod.metadata["uid"])
                patch = {"metadata": {"annotations": self._play(pod)}}
                self.world.cluster.patch("pod", pod.metadata["name"], patch, pod.metadata["namespace"])

    def _play(self, pod):
        if "MAINTENANCE_URI" in pod.env:
            ended = self.world.postgres.run(pod.manifest["spec"]["containers"][0]["args"], pod.env)
            return {OUTCOME: "fail", MESSAGE: ended.stderr} if ended.returncode else {OUTCOME: "succeed"}
        migrators = self._migrators[pod.env["POSTGRES_DATABASE"]]
        migrators.add(pod.env.get("ENVIRONMENT", "production"))
        if len(migrators) > 1:
            self.world.report([f"not ours: {sorted(migrators)} have both migrated {pod.env['POSTGRES_DATABASE']}"])
            migrators.discard("staging")
        return {OUTCOME: "succeed"}

    def faults(self, deploy):
        overlap, self._overlap = self._overlap, None
        before, after = (
            [each for each in things if each.name.noun == "name"] for things in (deploy.before, self.world.things)
        )
        if len(before) != 1 or not deploy.state_was_current or deploy.consent.possibly_covers(before[0]):
            return
        if overlap:
            yield f"two pods: {overlap} ran together, of a service that is `single`"
        if deploy.succeeded and after and before[0].also_has not in [each.also_has for each in after]:
            yield "silent loss: till has a new generated value"

    def _edit(self, change):
        stack = self.world.pick(_tills(self.world.config))
        return stack and f"{stack}, module till: {change(stack, _tills(self.world.config)[stack])}"

    @edit(1)
    def add_or_remove_the_module(self):
        if not (stack := self.world.config.stacks.get(f"{self.world.prefix}a")):
            return None
        done = toggle(stack["modules"], "till", self._new_till())
        return f"{done}; {toggle(stack, 'ephemeral', True)}" if self.world.chance(0.6) else done

    @edit(3)
    def name_the_database(self):
        return self._edit(lambda stack, module: toggle(module["database"], "name", f"{stack}-takings"))

    @edit(3)
    def move_it_to_another_stack(self):
        return self._edit(lambda _, module: toggle(module, "moved", True))
