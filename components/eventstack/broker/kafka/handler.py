"""What the handlers of a topic and of a group share: Pulumi's calls, ownership, and the answers to the guard.

Every step starts from the `Work` that a comparison with Kafka finds. `check` refuses work on someone else's topic or
group, work that Kafka would not take, and work that loses records without consent. A write compares and checks again.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Generic, TypeVar

from eventstack.broker.kafka.kind import KafkaKind, KafkaProperties
from eventstack.broker.kafka.live import UNCOUNTED, LiveKafka, live_kafka
from eventstack.broker.kafka.marks import Mark
from eventstack.broker.kafka.readers import listed_items
from eventstack.broker.kafka.spec import UNMANAGED_FIX
from eventstack.clients.access import DeniedError, UnreachableError, address_digest, url_of
from eventstack.clients.kafka.topics import Topic
from eventstack.guard.checks import check_losses_if_guard_missing, require_consent
from eventstack.guard.narrowing import Narrowing, NarrowingMemory
from eventstack.model.adoption import HOW_TO_END, UNKNOWN_OWNER, OwnerMark, OwnerRecord, TakeoverReport
from eventstack.model.diagnostics import warn
from eventstack.model.differences import FieldChange
from eventstack.model.handler import Assessment, Deletion, Diff, GuardedChange, Handler, Props, Refreshed, has_unknowns
from eventstack.model.loss import Container, Loss
from eventstack.model.owner import Owner, is_same_owner, rename_hint
from eventstack.model.problems import EventstackError

_NO_ACCESS = (UnreachableError, DeniedError)
_EPHEMERAL_TAKES_NOTHING = "What is ephemeral is deleted without asking, so it adopts nothing."


@dataclass(frozen=True, kw_only=True)
class Work:
    live: LiveKafka
    topic: Topic | None
    mark: Mark | None = None
    """This is the mark to write. It is None for what is only used, and stays someone else's."""
    found: tuple[Mark, ...] = ()
    """It takes the place of these."""
    taken_from: str | None = None
    """Names the former owner, if this run takes it over."""

    @property
    def is_due(self) -> bool:
        return self.topic is None or (self.mark is not None and self.found != (self.mark,))


W = TypeVar("W", bound=Work)


class _FormerOwners(dict[tuple[str, str], OwnerRecord]):
    """Has the former owners that the program has found, by component and key."""


class KafkaHandler(Handler[KafkaProperties], Generic[W]):
    properties = KafkaProperties
    kind: ClassVar[KafkaKind]

    # Topics and groups differ in these.

    def compare(self, olds: KafkaProperties, props: KafkaProperties, live: LiveKafka, *, fresh: bool) -> W:
        raise NotImplementedError

    def validate(self, props: KafkaProperties, work: W) -> None:
        """Raises what Kafka would raise for the work."""
        raise NotImplementedError

    def losses(self, props: KafkaProperties, work: W) -> Iterable[Loss]:
        raise NotImplementedError

    def carry_out(self, props: KafkaProperties, work: W) -> Topic:
        raise NotImplementedError

    def keep(self, olds: KafkaProperties, props: KafkaProperties, work: W) -> None:
        """Each `up` calls this if there is no work."""

    def edits(self, props: KafkaProperties, work: W) -> list[FieldChange]:
        """Lists what a takeover changes."""
        return []

    def refreshed(self, props: KafkaProperties, live: LiveKafka, topic: Topic) -> Refreshed:
        return Refreshed(props)

    def contents(self, props: KafkaProperties, live: LiveKafka, topic: Topic) -> str:
        """Words the records that it holds, or has yet to read. It is empty if there are none."""
        raise NotImplementedError

    def removal_losses(self, props: KafkaProperties, live: LiveKafka, topic: Topic) -> list[Loss]:
        raise NotImplementedError

    def remove(self, props: KafkaProperties, live: LiveKafka, topic: Topic, mark: Mark) -> None:
        raise NotImplementedError

    # Pulumi calls these.

    def check(self, olds: KafkaProperties, props: KafkaProperties) -> Props:
        if former := props.pop("former", None):  # This input belongs to the run, and must not reach the state.
            self.run.part(_FormerOwners)[props.component, props.key] = OwnerRecord.parse(former)
        if has_unknowns(props.server):
            self.run.adopting_components.add(props.component)
            return props
        try:
            work = self._prepare(olds, props, fresh=False)
            if work.is_due:
                self._require_consent(props, self.losses(props, work))
            elif not self.run.is_preview:
                self.keep(olds, props, work)
        except _NO_ACCESS as error:
            self._do_without(olds, props, error)
            return props
        other = work.live.declared_by.setdefault(props.key, props.component) if work.mark else props.component
        if other != props.component:
            raise EventstackError(f"{props.title} is declared by both {other} and {props.component}. Keep one.")
        if work.taken_from and work.topic:
            self.run.adopting_components.add(props.component)
            title, contents = f"{self.kind.noun} {props.key}", self.contents(props, work.live, work.topic)
            effects = [(f"{title} has {contents}", False)] if contents else []
            warn(TakeoverReport(title, work.taken_from, effects, self.edits(props, work)).as_message())
        elif work.mark and work.mark.adopted_from:
            warn(f"{props.component.partition('/')[2]}: the takeover on the broker is open. {HOW_TO_END}")
        return props

    def diff(self, olds: KafkaProperties, news: KafkaProperties) -> Diff:
        if has_unknowns(news) or olds.inputs_only() != news:
            return Diff(changes=True)
        try:
            return Diff(self._prepare(olds, news, fresh=False).is_due or olds.topic_id is None)
        except EventstackError:
            return Diff(changes=False)  # A refresh may have only old credentials, so `check` decides.

    def create(self, props: KafkaProperties) -> tuple[str, Props]:
        return props.key, self.update(KafkaProperties(), props)

    def update(self, olds: KafkaProperties, news: KafkaProperties) -> Props:
        try:
            work = self._prepare(olds, news, fresh=True)
            self._require_consent(news, self.losses(news, work))
            return news.replace(topic_id=self.carry_out(news, work).id, is_marked=work.mark is not None)
        except _NO_ACCESS as error:
            self._do_without(olds, news, error)
            return news

    def read(self, props: KafkaProperties) -> Refreshed | None:
        if props.topic_id is None:
            return Refreshed(props)
        self.run.refresh_notes.append((f"Kafka {props.key}", f"{props.topic_id} {props.is_marked}"))
        try:
            live = self.live(props)
            topic = live.topic(props.topic, fresh=False) or live.topic(props.topic)
            return self.refreshed(props, live, topic) if topic else None
        except EventstackError as error:
            warn(f"{props.component} keeps its state unrefreshed, because with its last settings: {error}")
            return Refreshed(props)

    def delete(self, props: KafkaProperties) -> None:
        check_losses_if_guard_missing(self.run)
        # The state has only the old address and password, and nothing is deleted on a cluster that was left.
        present = self.run.part(NarrowingMemory).wanted.get(self.run.renames.present_title(props.component))
        now = props | {key: each for key, each in (present.context if present else {}).items() if key != "component"}
        try:
            if props.topic_id is not None:
                self._remove(KafkaProperties(now))
        except _NO_ACCESS as error:
            if not props.keep_on_delete:
                raise EventstackError(f"{props.title} was not removed: {error}") from None
            warn(f"what {props.component} keeps stays marked as ours: {error}")

    def _prepare(self, olds: KafkaProperties, props: KafkaProperties, *, fresh: bool) -> W:
        work = self.compare(olds, props, self.live(props), fresh=fresh)
        if work.is_due and work.topic and not fresh:
            work = self.compare(olds, props, work.live, fresh=True)
        if work.is_due:
            if work.mark:
                work.live.marks.require_writable()
            self.validate(props, work)
        return work

    def _do_without(self, olds: KafkaProperties, props: KafkaProperties, error: EventstackError) -> None:
        """A stack that has always been deployed with no access to Kafka still can be."""
        if not props.is_inherited:
            raise error
        if self.ids_in_state(props) or olds.topic_id is not None:
            raise EventstackError(f"{error}\n{UNMANAGED_FIX}") from None
        warn(
            f"{props.component.partition('/')[2]} is deployed without its topics and offsets, so a reader may skip "
            f"what is published before it first starts: {error} {UNMANAGED_FIX}"
        )

    def _require_consent(self, props: KafkaProperties, losses: Iterable[Loss]) -> None:
        require_consent(self.run, props.component, losses, is_ephemeral=props.expendable)

    def live(self, props: KafkaProperties) -> LiveKafka:
        return live_kafka(self.run, props.server, props.owner)

    def loss(self, props: KafkaProperties, effect: str, advice: str = "") -> Loss:
        return Loss(props.key, effect, self.kind.noun, Container("topic", props.topic), advice)

    # Whose it is.

    def ids_in_state(self, props: KafkaProperties, *, marked: bool = False) -> set[str]:
        """`check` and the guard get no outputs from Pulumi, so they go by what the refresh has seen."""
        subject = f"Kafka {props.key}"
        notes = [text.partition(" ") for about, text in self.run.refresh_notes if about == subject]
        return {topic_id for topic_id, _, is_marked in notes if is_marked == "True" or not marked}

    def claim(
        self, olds: KafkaProperties, props: KafkaProperties, work: Work, *, exists: bool, unowned: str = ""
    ) -> Work:
        """Adds the mark to write, or refuses. `exists` tells that an unmarked one would have to be adopted."""
        topic, found = work.topic, tuple(work.live.marks_on(props.key, work.topic))
        ours = next((each for each in found if is_same_owner(each.owner, props.owner)), None)
        ours = ours or next((each for each in found if each.owner == olds.get("owner")), None)
        rival = next((each for each in found if each is not ours and not each.is_released), None)
        mark = ours or Mark(props.key, props.owner, None)
        mark = replace(mark, owner=str(props.owner), topic_id=topic.id if topic else None, is_released=False)
        taken_from = None
        # A topic that the pods had before stays as it is, with no mark. A group needs one for its offsets.
        if props.is_inherited and not props.adopt and (rival or (exists and not ours and not props.group)):
            return work
        if rival and not (ours and ours.topic_id is not None and not ours.is_released):
            self.refuse_rival(props, rival)
            taken_from = f"the Pulumi stack {rival.owner}"
            mark = replace(mark, offsets=rival.offsets, uncommitted=rival.uncommitted)
        elif exists and not ours and not (topic and topic.id in self.ids_in_state(props, marked=True)):
            if props.adopt:
                former = self.run.part(_FormerOwners).get((props.component, props.key), UNKNOWN_OWNER)
                mark, taken_from = replace(mark, adopted_from=former.text), str(former)
            elif not props.is_inherited:
                fix = "To take it over, set `adopt: true`. Or choose another name."
                if props.expendable:
                    fix = f"{_EPHEMERAL_TAKES_NOTHING} Choose another name, such as one with `{{environment}}` in it."
                raise EventstackError(f"{props.title} already exists, and Eventstack did not make it. {unowned}{fix}")
        if props.expendable and mark.adopted_from:
            raise EventstackError(f"the takeover of {props.title} is open. {_EPHEMERAL_TAKES_NOTHING} {HOW_TO_END}")
        return replace(work, mark=mark, found=found, taken_from=taken_from)

    def refuse_rival(self, props: KafkaProperties, rival: Mark) -> None:
        if not (isinstance(props.adopt, str) and is_same_owner(rival.owner, Owner(props.adopt))):
            raise EventstackError(
                f"{props.title} belongs to the Pulumi stack {rival.owner}. Choose another name, or remove it there"
                f"{'' if props.group else ' with `keepOnDelete`'}. If that stack is gone, set `adopt: {rival.owner}`."
                + rename_hint(rival.owner, props.owner)
            )

    def write_mark(self, props: KafkaProperties, work: Work, mark: Mark) -> None:
        """Of two environments that claim one name at once, at least the later one sees the other, and yields."""
        marks = work.live.marks
        if marks.of(props.key) == [mark]:
            return
        marks.write([mark], erase=[each for each in work.found if each.owner != mark.owner])
        rivals = [each for each in work.live.marks_on(props.key, work.topic) if each.owner != mark.owner]
        if rivals and not any(each.owner == mark.owner for each in work.found):
            marks.write(erase=[mark])
            raise EventstackError(f"the Pulumi stack {rivals[0].owner} has just claimed {props.title} too.")

    def _own(self, props: KafkaProperties) -> tuple[LiveKafka, Topic, Mark] | None:
        """Only a mark with the id of the live topic proves that it is ours."""
        if not props.is_managed or props.is_external or url_of(props.server).scheme != "kafka":
            return None
        live = self.live(props)
        topic = live.topic(props.topic)
        marks = (each for each in live.marks_on(props.key, topic) if not each.is_released)
        mark = next((each for each in marks if is_same_owner(each.owner, props.owner)), None)
        return (live, topic, mark) if topic and mark else None

    # `eventstack takeover` calls these.

    def read_mark(self, props: KafkaProperties) -> OwnerMark | None:
        try:
            if own := self._own(props):
                return OwnerMark(own[2].owner, own[2].adopted_from)
            if not (props.group or props.is_external) and (props.adopt or not props.is_inherited):
                topic = (live := self.live(props)).topic(props.topic, fresh=False)
                if topic and all(each.is_released for each in live.marks_on(props.key, topic)):
                    return OwnerMark(None, None)
        except _NO_ACCESS:
            if not props.is_inherited:
                raise
        return None

    def keep_adopted(self, props: KafkaProperties) -> None:
        if (own := self._own(props)) and own[2].adopted_from:
            own[0].marks.write([replace(own[2], adopted_from=None)])

    def hand_back(self, props: KafkaProperties) -> None:
        if own := self._own(props):
            own[0].marks.write(erase=[own[2]])

    # The guard calls these.

    def assets(self, name: str, item: Props) -> Iterable[tuple[str, str]]:
        return [(self.kind.noun, name)]

    def address(self, context: Props) -> str:
        return address_digest(context["server"])

    def assess(self, change: GuardedChange) -> Assessment:
        was = KafkaProperties.load(change.was)
        now = KafkaProperties(was | change.context)
        losses = self._stranding_losses(change, was, now) if change.has_moved else []
        if change.has_moved:
            stranded = partial(self._stranding_losses, change, was, now)
            self.look_again_later(now, "looks at the former cluster once more", stranded)
        if change.wanted is not None:
            return Assessment(losses)  # The resource's own `check` judges an update.
        try:
            if (own := self._own(now)) is None or self._stays(now, own[1]):
                return Assessment(losses)
            losses += [] if self._is_kept(now) else self.removal_losses(now, *own[:2])
        except EventstackError as error:
            if self._is_kept(now) or (now.is_inherited and self._is_missing_from_state(now)):
                return Assessment(losses)
            raise EventstackError(
                f"cannot tell what removing {now.title} would lose: {error}\n"
                "If the address or the credentials have changed, deploy that change first."
            ) from None
        deletion = Deletion(change.key, partial(self._remove, now), is_untracked=self._is_missing_from_state(now))
        return Assessment(losses, [deletion])

    def _is_kept(self, props: KafkaProperties) -> bool:
        """A group is kept with its topic, so not if it is removed from a topic that stays in the config."""
        topics = listed_items(self.run, with_former=False, only=f"Topic {props.topic}") if props.group else ()
        return props.keep_on_delete and all(each.topic != props.topic for each in topics)

    def _is_missing_from_state(self, props: KafkaProperties) -> bool:
        return self.run.is_refreshed and not self.ids_in_state(props)

    def _stays(self, props: KafkaProperties, topic: Topic) -> bool:
        """Tells whether a component still lists it, as after a move between two of them."""
        listed = listed_items(self.run, with_former=False, only=f"{self.kind.name} {props.key}")
        return any(each.key == props.key and self._id_at(each) == topic.id for each in listed)

    def _id_at(self, props: KafkaProperties) -> str | None:
        topic = self.live(props).topic(props.topic) if url_of(props.server).scheme == "kafka" else None
        return topic.id if topic else None

    def _remove(self, props: KafkaProperties) -> None:
        if (own := self._own(props)) is None or self._stays(props, own[1]):
            return
        if props.keep_on_delete and not props.group:
            own[0].marks.write([replace(own[2], is_released=True, adopted_from=None)])
        else:
            self.remove(props, *own)

    def _stranding_losses(self, change: GuardedChange, was: KafkaProperties, now: KafkaProperties) -> list[Loss]:
        """One cluster has many addresses, so only the topic's id tells whether it is still at hand."""
        if was.is_external or (self._is_kept(was) and change.wanted is None):
            return []
        try:
            new_id = self._id_at(now) if now.is_managed else None
        except _NO_ACCESS:
            if not was.is_inherited:
                raise
            new_id = None
        contents = "" if new_id and new_id in self.ids_in_state(was) and not change.returns else UNCOUNTED
        with suppress(EventstackError):
            # If the URL is a reference whose value has changed, the old settings lead to the new cluster too.
            if self.address(was) == was.address:
                topic = (live := self.live(was)).topic(was.topic)
                is_at_hand = topic is None or bool(topic.id and topic.id == new_id)
                contents = "" if topic is None or is_at_hand else self.contents(was, live, topic)
        effect = f"leaves {self.kind.noun} {was.key} behind on another cluster, with {contents}"
        return [self.loss(was, effect)] if contents else []

    def look_again_later(self, props: KafkaProperties, effect: str, losses: Callable[[], Iterable[Loss]]) -> None:
        """Old pods may publish until they have gone, which the guard's last step waits for."""
        narrowing = Narrowing(f"{effect}, when the old pods have gone", lambda: self._require_consent(props, losses()))
        self.run.part(NarrowingMemory).pending.setdefault((props.component, f"{effect} {props.key}"), narrowing)
