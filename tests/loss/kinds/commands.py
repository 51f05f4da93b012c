"""What `eventstack status`, `dead-letters`, `replay` and `repair` say and do when a consumer is in trouble."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.loss.kinds.consumers import filters_of
from tests.loss.kinds.kind import Kind, event
from tests.loss.kinds.stream_config import COPY, LETTERS, matches, stream_of, wanted_consumers, wanted_streams
from tests.loss.kinds.streams import publish_by_hand


class Commands(Kind):
    def __init__(self, world, consumers, renames, audit):
        super().__init__(world)
        self._consumers, self._renames, self._audit = consumers, renames, audit

    def _run(self, command, *args):
        self.world.ledger.counts["commands"] += 1
        result = self.world.project.run("eventstack", command, *args, "--stack", self.world.project.stack, check=False)
        self.world.report([f"traceback in {command}: {result.text}"] if "Traceback" in result.text else [])
        return result

    def _pick(self, applies):
        """A deployed consumer that is pulled, and its settings."""
        world, config = self.world, self.world.deployed[0]
        wanted, streams = wanted_consumers(config), wanted_streams(config)
        return world.pick(
            (each, wanted[each.name])
            for each in world.live("consumer")
            if world.is_settled and each.name in wanted and each.place == streams[each.part_of].url
            if "deliver_subject" not in each.facts.info["config"] and applies(each, wanted[each.name])
        ) or (None, None)

    def _title(self, consumer):
        return f"{self._renames.present(consumer.owner)}/{consumer.short}"

    def expect_a_problem(self, consumer, what):
        found = json.loads(self._run("status", "--json", "--max-lag", "1000h").stdout)["findings"]
        names = (consumer.short, consumer.short.partition("/")[2], stream_of(consumer).short)
        about = [each for finding in found if finding["severity"] == "problem" for each in finding["about"]]
        if not any(each["name"] in names and each["kind"].lower() != "module" for each in about):
            self.world.report([f"silent status: {consumer.short} {what}, and the findings are {found}"])

    @event(6)
    def a_reader_gives_up(self):
        consumer, settings = self._pick(lambda _, settings: settings.keys() & {"deadLetters", "maxDeliver"})
        if not consumer or consumer.facts.stream.facts.config["max_msgs"] > 0:
            return None
        subjects = wanted_streams(self.world.deployed[0])[consumer.part_of].filters(consumer.facts.info["name"])
        self._consumers.answer(consumer, None, "+ACK")
        publish_by_hand(self.world, consumer.facts.stream, self.world.pick(subjects).replace("*", "a"), 2)
        answer = self.world.pick(["+TERM"] * ("deadLetters" in settings) + ["-NAK"] * ("maxDeliver" in settings))
        self._consumers.answer(consumer, 3, answer)
        self.expect_a_problem(consumer.name, "gave up on messages")
        return self._replay(consumer) if "deadLetters" in settings and self.world.chance(0.5) else "nobody replays them"

    @event(6)
    def someone_replays(self):
        letters = {each.name.short for each in self.world.live("stream") if each.facts.messages}
        consumer, _ = self._pick(
            lambda each, settings: settings.get("deadLetters") and each.name.short.replace("/", LETTERS) in letters
        )
        return consumer and self._replay(consumer)

    def _letters(self, consumer):
        return json.loads(self._run("dead-letters", self._title(consumer.name), "--json").stdout)["deadLetters"]

    def _run_replay(self, title):
        result = self._run("replay", title, "--yes")
        is_advised = result.code and "--recreate" in result.text
        return self._run("replay", title, "--yes", "--recreate") if is_advised else result

    def _replay(self, consumer):
        """Each letter is then read again, or is still listed."""
        world, title = self.world, self._title(consumer.name)
        letters, stream = self._letters(consumer), consumer.part_of.short
        server, letters = world.servers[consumer.place], [each for each in letters if each["size"]]
        stored = server.messages(f"{stream}{COPY}{consumer.name.owner}") | server.messages(stream)
        bodies = {each["number"]: stored[each["number"]][1] for each in letters}
        self._consumers.answer(consumer, None, "+ACK")
        world.look()
        world.report(self._audit())
        numbers = set()
        with ThreadPoolExecutor() as pool:
            replaying = pool.submit(self._run_replay, title)
            while not replaying.done():
                numbers |= self._consumers.answer(consumer, None, "+ACK", waits=True)
        result, numbers = replaying.result(), numbers | self._consumers.answer(consumer, None, "+ACK")
        world.ledger.allow_repeats(consumer.name)
        listed = {each["number"] for each in self._letters(consumer)}
        if dropped := [number for number, body in bodies.items() if int(body) not in numbers and number not in listed]:
            world.report([f"lost letters: replay took {dropped} of {consumer.name.short} off the list unread"])
        is_read = [matches(filters_of(consumer.facts.info["config"]), each["subject"]) for each in letters]
        if result.code and letters and all(is_read) and "EVENTSTACK_ALLOW_LOSS" not in result.text:
            world.report([f"failed replay: of {consumer.name.short}: {result.text}"])
        return f"the replay of {consumer.name.short} exits with {result.code}"

    @event(2)
    def repair_meets_a_deleted_consumer(self):
        """If it says that all is in order, the consumer must be where it was."""
        consumer, _ = self._pick(lambda each, _: each.facts.info["delivered"]["consumer_seq"])
        if not consumer:
            return None
        self._consumers.remove(consumer)
        result = self._run("repair")
        self.world.ledger.counts.update({"previews": 1, "repairs": 1})
        self.world.look()
        for again in (each for each in self.world.live("consumer") if each.name == consumer.name and result.code == 0):
            self._consumers.answer(again, None, "+ACK")
            self.world.report(f"false repair: {each}" for each in self._audit())
        return f"someone deletes the consumer {consumer.name.short}, and repair exits with {result.code}"
