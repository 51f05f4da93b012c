"""The handlers of Publishers and BrokerMode. Neither writes to the server, but both ask it about a stack's subjects."""

from collections import defaultdict
from collections.abc import Sequence

from eventstack.broker.mode import BrokerModeProperties, mode_change_losses
from eventstack.broker.nats.memory import NatsMemory
from eventstack.broker.nats.publishing import PublishersProperties
from eventstack.broker.nats.removal import foreign_consumers
from eventstack.broker.nats.subjects import covers, filters_overlap
from eventstack.broker.spec import BY_SERVICE, BY_STACK, Mode
from eventstack.clients.nats.access import jetstream_for
from eventstack.clients.nats.jetstream import JetStream
from eventstack.clients.nats.live import LiveAsset
from eventstack.guard.checks import require_consent
from eventstack.model.diagnostics import warn
from eventstack.model.handler import Assessment, GuardedChange, Handler, Props, has_unknowns
from eventstack.model.owner import Owner
from eventstack.model.problems import EventstackError, listed


class PublishersHandler(Handler[PublishersProperties]):
    properties = PublishersProperties

    def check(self, olds: PublishersProperties, news: PublishersProperties) -> Props:
        """Only the server can tell whether an external stream stores what is published to it."""
        if has_unknowns(news.server):
            return news
        for published in news.published:
            if not published["external"]:
                continue
            jetstream = jetstream_for(news.server)
            live = jetstream.stream(published["stream"])
            stored = live.subjects if live else []
            if not any(covers(subject, published["subject"]) for subject in stored):
                found = f"stores only {listed(stored) or 'copies'}" if live else "does not exist"
                raise EventstackError(
                    f"`{published['subject']}` of {published['by']} would not be stored: on {jetstream.name}, the "
                    f"external stream {published['stream']} {found}. Have its owner change that, or correct its "
                    "`subjects`."
                )
        return news

    def create(self, props: PublishersProperties) -> tuple[str, Props]:
        return "publishers", props

    def note_remaining(self, wanted: Props, leaving: Sequence[GuardedChange]) -> None:
        props = PublishersProperties.load(wanted)
        for name in {each.was.get("stream") for each in leaving} & set(props.external):
            if stream := jetstream_for(props.server).stream(str(name)):
                self.run.part(NatsMemory).external_streams.add(stream.identity)

    def assess(self, change: GuardedChange) -> Assessment:
        """Nothing is lost, but this is the only call that a preview makes for a removed resource too."""
        _warn_of_abandoned_readers(change)
        return Assessment()


class BrokerModeHandler(Handler[BrokerModeProperties]):
    """The program derives the mode afresh on each run, and this refuses a change of it."""

    properties = BrokerModeProperties

    def check(self, olds: BrokerModeProperties, news: BrokerModeProperties) -> Props:
        was = olds or news.replace(mode=news.existing)
        require_consent(self.run, news.component, mode_change_losses(was, news), is_ephemeral=news.expendable)
        return {"stack": news.stack, "mode": news.mode}

    def create(self, props: BrokerModeProperties) -> tuple[str, Props]:
        return "mode", props

    def assess(self, change: GuardedChange) -> Assessment:
        """Names the new mode, or else the guard would refuse the streams that it removes without giving the reason."""
        _warn_of_abandoned_readers(change)
        return Assessment(mode_change_losses(change.was, change.wanted))


def detect_mode(jetstream: JetStream, stack: str, modules: Sequence[str], owner: Owner) -> Mode | None:
    """Tells the mode from a stack's streams. Names and subjects must match, since `acme-prod` may be another stack."""

    def find(name: str, subject: str) -> LiveAsset | None:
        stream = jetstream.stream(name)
        return stream if stream and not stream.other_owner(owner) and stream.subjects == [subject] else None

    stack_stream = find(stack, f"{stack}.*")
    if stack_stream and stack_stream.owner:
        return BY_STACK  # We have decided before, so a stream that turns up later changes nothing.
    if any(find(f"{stack}-{module}", f"{stack}-{module}") for module in modules):
        return BY_SERVICE
    return BY_STACK if stack_stream else None


def _warn_of_abandoned_readers(change: GuardedChange) -> None:
    """Names other people's consumers of each subject that the stack stops publishing."""
    remaining = PublishersProperties.load(change.wanted).subjects if change.wanted else {}
    gone_by_stream = defaultdict(list)
    for subject, stream in PublishersProperties.load(change.was).subjects.items():
        if not any(covers(kept, subject) for kept in remaining):
            gone_by_stream[stream].append(subject)
    now = PublishersProperties.load(change.context)
    for stream, subjects in gone_by_stream.items():
        try:
            jetstream = jetstream_for(now.server)
            others = foreign_consumers(jetstream, stream, now.owner) if jetstream.stream(stream) else []
        except EventstackError as error:
            warn(f"cannot tell who else reads {listed(subjects)}: {error}")
            continue
        for subject in subjects:
            if readers := [each.key for each in others if filters_overlap(each.filters, [subject])]:
                warn(
                    f"{now.component.partition('/')[2]} stops publishing {subject}, which consumers read that are "
                    f"not ours: {', '.join(sorted(readers))}"
                )
