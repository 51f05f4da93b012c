"""Narrows last: a former subject, consumer or stream goes only once the events that it holds are read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from eventstack.broker.nats.kind import AssetProperties
from eventstack.broker.nats.position import oldest_waiting_message
from eventstack.broker.nats.removal import RemovalHandler, foreign_consumers
from eventstack.broker.nats.subjects import covers, filters_overlap, overlap, uncovered
from eventstack.broker.nats.widening import Handovers, handovers_on, set_subjects, subjects_of
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import LiveAsset
from eventstack.guard.checks import is_allowed, require_consent
from eventstack.guard.narrowing import Narrowing, NarrowingMemory, Obstacle, await_progress
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Assessment, GuardedChange
from eventstack.model.loss import Container, Loss
from eventstack.model.problems import counted, listed

_MOST_SUBJECTS_PROBED = 50
_FORMER_SERVER, _TAKE, _STREAMS, _CONSUMERS = range(4)


@dataclass
class _Move:
    """A removed stream or consumer whose subjects others take."""

    was: AssetProperties
    successors: Sequence[AssetProperties]
    since: int | None
    """The successors on a consumer's own stream get every message after this number. It is None until they exist."""
    outlasts: bool
    """Without consent it stays until it is released."""
    is_released: bool = False
    was_awaited: bool = False


@dataclass
class _Moves:
    by_key: dict[tuple[str, str], _Move] = field(default_factory=dict)
    """By component and key."""


class DrainingHandler(RemovalHandler):
    """The part of a stream's or a consumer's handler that leaves work for the guard's last step."""

    def handovers(self, props: AssetProperties) -> Handovers:
        return handovers_on(self.run, props.server)

    def _defer(self, props: AssetProperties, stage: int, effect: str, attempt: Obstacle, advice: str = "") -> None:
        narrowing = Narrowing(effect, attempt, stage, advice)
        self.run.part(NarrowingMemory).pending.setdefault((props.component, f"{stage} {props.key}"), narrowing)

    # What stays, with fewer subjects.

    def is_named(self, props: AssetProperties) -> bool:
        return is_allowed(self.run, props.component, Loss(props.key, "", self.kind.noun))

    def widened(self, jetstream: JetStream, props: AssetProperties, live: LiveAsset) -> list[str] | None:
        """Returns None if the former subjects have to go at once, or the user has named the asset for that."""
        is_named = self.is_named(props)
        if is_named and not live.consumer:
            # A subject that moves must stay until its new stream has its consumers.
            others = (each for each in self.handovers(props).declared.values() if each.key != props.key)
            taken = [subject for each in others if not each.consumer for subject in each.subjects]
            is_named = not (taken and filters_overlap(taken, subjects_of(live)))
        if is_named or props.config.get("mirror") or props.config.get("sealed"):
            return None
        return self.handovers(props).wide_subjects(jetstream, props, live)

    def narrow_later(self, props: AssetProperties, former: Sequence[str]) -> None:
        last = cache(partial(_last_sequence, props))

        def attempt() -> str | None:
            jetstream = jetstream_for(props.server)
            live = jetstream.find(props.stream, props.consumer)
            if live is None or not live.is_ours(props.owner) or not uncovered(subjects_of(live), props.subjects):
                return None
            if live.consumer and (obstacle := _unread(jetstream, live, props.subjects, last())):
                return obstacle
            set_subjects(jetstream, live, props.subjects)
            return None

        if props.consumer:
            effect = f"consumer {props.key} stops reading {listed(former)} once the old pods' events are read"
            if former:
                self._defer(props, _CONSUMERS, effect, attempt, _how_to_drop(props))
            return
        streams = (each for each in self.handovers(props).declared.values() if not each.consumer)
        if former := uncovered(former, [subject for each in streams for subject in each.subjects]):
            effect = f"stream {props.key} stops storing {listed(former)} once the old pods have gone"
            self._defer(props, _STREAMS, effect, attempt)

    # A stream that takes another's subjects.

    def note_incoming(self, props: AssetProperties, live: LiveAsset | None) -> None:
        handovers = self.handovers(props)

        def attempt() -> str | None:
            handovers.take_subjects(props.stream)
            return f"a consumer of {props.stream} is missing" if props.stream in handovers.incoming else None

        if props.stream in handovers.incoming:
            gained = uncovered(props.subjects, subjects_of(live) if live else [])
            effect = f"stream {props.key} takes {listed(gained)} over once its consumers are there"
            self._defer(props, _TAKE, f"{effect}; for a moment, publishers have to try again", attempt)

    # What is removed, while its subjects live on.

    def assess(self, change: GuardedChange) -> Assessment:
        assessment, was = super().assess(change), AssetProperties.load(change.was)
        if was.moves_to:  # It has outlasted its removal from Pulumi's state.
            assessment = Assessment(
                assessment.losses, [each._replace(is_untracked=True) for each in assessment.deletions]
            )
        if change.has_moved:
            effect = "looks at the former server once more, when the old pods have gone"
            self._defer(was, _FORMER_SERVER, effect, partial(self._look_again, change))
        if change.wanted is not None or change.has_moved or not assessment.deletions:
            return assessment
        jetstream, moves = jetstream_for(was.server), self.run.part(_Moves).by_key
        live = jetstream.find(was.stream, was.consumer)
        if live is None or not live.is_ours(was.owner):
            return Assessment() if was.moves_to else assessment
        if not (move := moves.get((was.component, was.key)) or self._find_move(jetstream, was, live)):
            return assessment
        if moves.setdefault((was.component, was.key), move).outlasts:
            self._release_later(change.key, move)
            delete = partial(self._delete_released, move)
            return Assessment([], [each._replace(carry_out=delete) for each in assessment.deletions])
        return assessment

    def _look_again(self, change: GuardedChange) -> None:
        now = AssetProperties.load(change.context)
        require_consent(self.run, now.component, super().assess(change).losses, is_ephemeral=now.expendable)

    def delete_if_released(self, props: AssetProperties) -> bool:
        """Returns False if the asset is an ordinary removal."""
        title = self.run.renames.present_title(props.component)
        move = self.run.part(_Moves).by_key.get((title, props.key))
        if move is None or not move.outlasts:
            return False
        self._delete_released(move)
        return True

    def _delete_released(self, move: _Move) -> None:
        was, jetstream = move.was, jetstream_for(move.was.server)
        if move.is_released and (live := jetstream.find(was.stream, was.consumer)) and live.is_ours(was.owner):
            jetstream.delete(live)

    def _find_move(self, jetstream: JetStream, was: AssetProperties, live: LiveAsset) -> _Move | None:
        handovers, subjects, since = self.handovers(was), subjects_of(live), was.since
        if was.key not in handovers.former:
            return None  # Its own guard is being removed, so no list could keep it.
        alike = [each for each in handovers.declared.values() if bool(each.consumer) == bool(live.consumer)]
        stream = jetstream.stream(live.stream) or live
        if was.moves_to:
            successors = [each for each in alike if each.key in was.moves_to]
        elif live.consumer:
            subjects = _reach(subjects, subjects_of(stream)) or subjects
            gains = [(each, _gained(handovers, each)) for each in alike if filters_overlap(each.subjects, subjects)]
            successors = [each for each, gained in gains if gained and filters_overlap(gained, subjects)]
            if uncovered(subjects, [subject for _, gained in gains for subject in gained]):
                return None
        else:
            successors = [each for each in alike if subjects and each.subjects]
            successors = [each for each in successors if filters_overlap(each.subjects, subjects)]
            # A stream's history is not read away, and other people's consumers are not ours to wait for.
            if (live.retention == "limits" and live.messages) or foreign_consumers(jetstream, live.stream, was.owner):
                return None
        if not successors:
            return None
        if live.consumer and since is None:
            since = _first_since(handovers, was, stream, successors)
        if live.consumer and live.last_delivered and stream.retention == "limits":
            for each in (each for each in successors if each.stream == live.stream and not each.starts_later):
                if not jetstream.find(each.stream, each.consumer):
                    warn(
                        f"the new consumer {each.key} starts at the beginning, so it also gets what {live.key} has "
                        "handled. To go on from there instead, give it `deliverPolicy: new`."
                    )
        loss = Loss(was.key, "", self.kind.noun, Container("stream", was.stream))
        return _Move(was, successors, since, not is_allowed(self.run, was.component, loss, is_ephemeral=was.expendable))

    def _release_later(self, key: str, move: _Move) -> None:
        was, lists, last = move.was, self.run.part(NarrowingMemory), cache(partial(_last_sequence, move.was))

        def attempt() -> str | None:
            obstacle = _unread_of(move, last) if was.consumer else _undrained(was)
            move.is_released = obstacle is None
            return obstacle

        names = [each.key for each in move.successors]
        effect = f"{self.kind.noun} {was.key} gives way to {listed(names)}, and goes once its events are read"
        self._defer(was, _CONSUMERS if was.consumer else _STREAMS, effect, attempt, _how_to_drop(was))
        item = {name: was[name] for name in ("stream", "consumer", "isExternal") if name in was} | {"movesTo": names}
        home = was.component if was.component in lists.wanted else move.successors[0].component
        lists.leaving[home].setdefault(key, item if move.since is None else item | {"since": move.since})

    def hand_over(self, props: AssetProperties) -> None:
        """Follows a write. Pods wait for that, so the old ones are still there to read what a removed consumer has."""
        handovers = self.handovers(props)
        handovers.take_subjects(props.stream)
        for move in list(self.run.part(_Moves).by_key.values()):
            streams = {each.stream for each in move.successors if each.consumer}
            if move.was_awaited or props.stream not in streams or not streams.isdisjoint(handovers.incoming):
                continue
            if all(map(handovers.is_in_place, move.successors)):
                last, move.was_awaited = cache(partial(_last_sequence, move.was)), True
                move.since = last() if move.since is None and move.was.stream in streams else move.since
                if obstacle := await_progress(partial(_unread_of, move, last)):
                    warn(f"the pods are replaced although {obstacle}. Only the old ones read that consumer.")


def abrupt_loss(props: AssetProperties, former: Sequence[str]) -> Loss:
    if not props.consumer:
        effect = f"narrows subjects on stream {props.key} at once, missing what is still sent on {listed(former)}"
        return Loss(props.key, effect, "stream")
    effect = f"narrows filterSubjects on consumer {props.key} at once, dropping what is still sent on {listed(former)}"
    advice = (
        "The server cannot have both filters without letting other subjects through; NATS 2.9 takes only one. "
        "To lose nothing, read the new subjects with a second consumer, and remove this one in a later deploy."
    )
    return Loss(props.key, effect, "consumer", Container("stream", props.stream), advice)


def _unread(jetstream: JetStream, live: LiveAsset, but: Sequence[str], up_to: int) -> str | None:
    """Names the consumer's first unacknowledged message up to a number, on any subject that `but` does not cover."""
    filters = uncovered(subjects_of(live), but)
    if but and filters and filters_overlap(filters, but):
        stored = uncovered((each for wide in filters for each in jetstream.subject_counts(live.stream, wide)), but)
        filters = stored if len(stored) <= _MOST_SUBJECTS_PROBED else filters
    if not filters:
        return None
    stream = jetstream.stream(live.stream)
    if stream and stream.retention == "interest" and live.config.get("max_deliver", -1) > 0:
        message = jetstream.next_message(live.stream, 1, filters)  # Any of them may be one that it gave up on.
    else:
        message = oldest_waiting_message(jetstream, replace(live, config=live.config | {"filter_subjects": filters}))
    if message is None or message.sequence > up_to:
        return None
    return f"{live.key} may not have handled message {message.sequence}, on {message.subject}"


def _unread_of(move: _Move, last: Callable[[], int]) -> str | None:
    """Names a message of a removed consumer that none of its successors gets."""
    jetstream = jetstream_for(move.was.server)
    if (live := jetstream.find(move.was.stream, move.was.consumer)) is None:
        return None
    taken = [subject for each in move.successors if each.stream == live.stream for subject in each.subjects]
    earlier = taken and _unread(jetstream, live, [], last() if move.since is None else move.since)
    return earlier or _unread(jetstream, live, taken, last())


def _reach(filters: Sequence[str], stored: Sequence[str]) -> list[str]:
    """Returns what a consumer with these filters gets from a stream with these subjects. A copy may hold any."""
    pairs = ((one, other) for one in filters for other in stored or [">"] if overlap(one, other))
    return [other if covers(one, other) else one for one, other in pairs]


def _gained(handovers: Handovers, consumer: AssetProperties) -> list[str]:
    """Returns what a declared consumer newly reads. One that has read a subject all along is no successor for it."""
    stream, former_stream = (each.get(consumer.stream) for each in (handovers.declared, handovers.former))
    reach, before = _reach(consumer.subjects, stream.subjects if stream else []), handovers.former.get(consumer.key)
    if before is None or before.moves_to:
        return reach
    # An earlier release's list has no subjects, so the server is asked too.
    live = jetstream_for(consumer.server).find(consumer.stream, consumer.consumer)
    stored = former_stream.subjects if former_stream else []
    had = (subjects_of(live) if live else [], before.subjects or [">"], stored or [">"])
    return [each for each in reach if any(uncovered([each], known) for known in had)]


def _first_since(
    handovers: Handovers, was: AssetProperties, stream: LiveAsset, successors: Sequence[AssetProperties]
) -> int | None:
    nearby = [each for each in successors if each.stream == was.stream]
    missing = [each for each in nearby if not handovers.is_in_place(each)]
    if not nearby or stream.retention == "workqueue":
        return 0
    if was.moves_to:  # An earlier run has made them, at a moment that nothing recorded.
        return None if missing else stream.last_sequence
    jetstream = jetstream_for(was.server)
    return None if any(each.starts_later or jetstream.find(each.stream, each.consumer) for each in missing) else 0


def _undrained(was: AssetProperties) -> str | None:
    jetstream = jetstream_for(was.server)
    if (live := jetstream.stream(was.stream)) and subjects_of(live):
        set_subjects(jetstream, live, [])
        live = jetstream.stream(was.stream)
    return f"{was.key} holds {counted(live.messages)}" if live and live.messages else None


def _last_sequence(props: AssetProperties) -> int:
    stream = jetstream_for(props.server).stream(props.stream)
    return stream.last_sequence if stream else 0


def _how_to_drop(props: AssetProperties) -> str:
    return f"To drop what is unread instead, add `{props.key}` to `eventstack:allowLoss`."
