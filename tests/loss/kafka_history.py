"""A random history on Kafka. Its runs, consent, reverts and kills are those of any other, with other kinds of data."""

import functools
import time

from tests.loss.history import History
from tests.loss.judge import NO_CONSENT, Judge
from tests.loss.kinds.groups import Groups, topic_of
from tests.loss.kinds.owners import Owners
from tests.loss.kinds.topics import Topics
from tests.loss.oracle import Thing
from tests.loss.pods import Pods

KAFKA_THEMES = ((Topics, Groups), (Topics,), (Groups,), (Groups, Owners))


class KafkaPods(Pods):
    def __init__(self, world, topics, groups):
        super().__init__(world)
        self._topics, self._groups = topics, groups

    def play(self, run, must_end=lambda: False):
        """Some runs are killed while a group's pods are stopped, which a kill after so many steps would seldom hit."""
        before = self._groups.running if self._world.chance(0.3) and self._world.is_settled else set()
        return super().play(run, lambda: must_end() or before - self._groups.running)

    def _act(self, reads_first):
        self._groups.watch([*self._pods.values()])
        if reads_first:
            self._groups.read()
        for uid, pod in [*self._pods.items()]:
            for topic in (
                () if pod.is_job else (*pod.subjects, *filter(None, pod.env.get("KAFKA_PUBLISHES", "").split(",")))
            ):
                self._topics.publish(topic, may_create=functools.partial(self._is_running, uid))
        if not reads_first:
            self._groups.read()
        return []

    def _is_running(self, uid):
        self.look()
        return uid in self._pods

    def play_beside(self, command):
        """The members come and go with their pods, while a command stops and starts those."""
        is_last = False
        while not is_last:
            is_last = command.done()
            self.look()
            self._groups.watch([*self._pods.values()])
            time.sleep(0.1)


class KafkaJudge(Judge):
    def __init__(self, world, renames, topics, groups):
        super().__init__(world, renames)
        self._pods, self._groups = KafkaPods(world, topics, groups), groups
        groups.play = self._pods.play_beside

    def _book(self, events, before, formers, config):
        """A topic keeps its records, so the audit finds what is owed by looking at it."""

    def audit(self, things=None, consent=NO_CONSENT, *, is_halfway=True):
        self._groups.book()

        def has_consent(name):
            return consent.possibly_covers(Thing(name, "", part_of=topic_of(name)))

        return self._groups.audit(functools.cache(has_consent), is_halfway)


class KafkaHistory(History):
    def _set_up(self):
        world, topics = self._world, Topics(self._world)
        self._groups = Groups(world, topics, self._renames)
        self._owners = Owners(world, [topics, self._groups])
        self._judge = KafkaJudge(world, self._renames, topics, self._groups)
        world.kinds = [topics, self._groups, self._owners]

    def _happen(self, action):
        text = super()._happen(action)
        self._groups.book()
        return text

    def _remove(self, thing):
        self._groups.forget(thing.name)
        return super()._remove(thing)

    def close(self):
        self._groups.close()
        super().close()
