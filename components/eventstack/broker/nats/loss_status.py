"""Reports to `eventstack status` what a consumer gave up on, and what its stream dropped before it was read."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from eventstack.broker.nats.dead_letters import advisory_stream_name, drops_at_a_limit
from eventstack.broker.nats.drop_count import DropCount, find_optional
from eventstack.broker.nats.fields import CONSUMER
from eventstack.broker.nats.kind import AssetProperties
from eventstack.broker.nats.replay import dead_letters
from eventstack.broker.nats.subjects import matches_filters
from eventstack.broker.nats.tally import Watched, watched_consumers
from eventstack.broker.nats.tally_handler import can_count_drops, has_room_for_tallies
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import LiveAsset
from eventstack.engine.status import StatusContext
from eventstack.model.health import ConsumerFigures, StatusIssue
from eventstack.model.problems import counted


@dataclass(frozen=True)
class ConsumerLosses:
    jetstream: JetStream
    props: AssetProperties
    live: LiveAsset
    stream: LiveAsset
    name: str
    """The commands take the consumer by this name."""
    context: StatusContext

    @cached_property
    def _watched(self) -> Watched | None:
        plan = self.context.component.plan
        return self.context.cache.once((id(plan), "watched"), lambda: watched_consumers(plan)).get(self.live.key)

    @cached_property
    def _advisories(self) -> LiveAsset | None:
        is_reported = self.props.dead_letters or self.props.get("reportLosses", True)
        name = advisory_stream_name(self.props.stream, str(self.props.consumer))
        return find_optional(self.jetstream, name) if is_reported else None

    @cached_property
    def _dropped(self) -> int | None:
        count = DropCount.find(self.jetstream, self.live) if self.props.get("reportLosses", True) else None
        return count.dropped(self.live) if count else None

    def added_to(self, figures: ConsumerFigures) -> ConsumerFigures:
        dead_letters = self._advisories.messages if self._advisories else None
        return figures._replace(dead_letters=dead_letters, dropped=self._dropped)

    def issues(self) -> Iterator[StatusIssue]:
        yield from self._given_up_issues()
        if self._dropped:
            dismiss = self._command("dead-letters", "--dismiss")
            step = f"Raise the stream's limits, or have it read sooner. Once you have made up for it, run {dismiss}."
            yield StatusIssue(self._dropped_cause(self._dropped), step)
        elif self._watched and self._dropped is None and (passed := self._passed_by()):
            yield StatusIssue(self._dropped_cause(passed), "Raise the stream's limits, or have it read sooner.")
        yield from self._blind_spots()

    def _given_up_issues(self) -> Iterator[StatusIssue]:
        advisories = self._advisories
        if advisories and (first := next(dead_letters(self.jetstream, advisories), None)):
            cause = f"it gave up on {counted(advisories.messages)}. The first, number {first.sequence}, {first.fate}"
            step = f"See {self._command('dead-letters')}, correct the cause, and run {self._command('replay')}."
            keep = "" if self.props.dead_letters else " With `deadLetters: true`, their bodies are kept too."
            yield StatusIssue(cause, step + keep)
        elif self._watched and not advisories and CONSUMER.effective(self.live.config, "max_deliver") > 1:
            # The server goes on counting such a message as redelivered for as long as the stream holds it.
            exhausted = self.live.redelivered - self.live.unacknowledged
            step = f"Correct the cause, and run {self._command('replay', '--from-sequence', 'NUMBER')}."
            if exhausted > 0:
                yield StatusIssue(f"it gave up on at least {counted(exhausted)}", step)

    def _passed_by(self) -> int:
        """Without a count, a drop shows only until the consumer reads on, and only if it reads all of the stream."""
        config, filters = self.stream.config, self.live.filters
        has_other_subjects = config.get("sources") or config.get("subject_transform")
        reads_all = not filters or (
            not has_other_subjects and all(matches_filters(filters, each) for each in self.stream.subjects)
        )
        if not reads_all or config.get("mirror") or not drops_at_a_limit(config):
            return 0
        live = self.jetstream.find(self.live.stream, self.live.consumer) or self.live  # It has to be the later look.
        return max(self.stream.first_sequence - 1 - live.last_delivered, 0)

    def _dropped_cause(self, count: int) -> str:
        return f"{self.stream.stream} dropped at least {counted(count)} that it had not read"

    def _blind_spots(self) -> Iterator[StatusIssue]:
        if (watched := self._watched) is None:
            return
        if watched["listsGivenUp"] and not self._advisories:
            cause = "what it gives up on is not listed"
        elif watched["countsDropped"] and drops_at_a_limit(self.stream.config) and self._dropped is None:
            cause = "what its stream drops unread is not counted"
        else:
            return
        if not has_room_for_tallies(self.jetstream):
            yield StatusIssue(f"{cause}, because this account rations its streams", severity="note")
        elif self._advisories and not can_count_drops(watched, self.stream):
            yield StatusIssue(f"{cause}, because it has filters on a work queue", severity="note")
        else:
            yield StatusIssue(cause, f"Run {self.context.up_command}, which warns if it cannot change that.", "note")

    def _command(self, command: str, *arguments: str) -> str:
        return self.context.command("eventstack", command, self.name, *arguments)
