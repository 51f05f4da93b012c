"""Asks the server what the config cannot tell: who else reads a subject, and what an outsider's stream stores."""

from collections import defaultdict

from eventstack.broker.nats.subjects import covers, filters_overlap
from eventstack.clients.nats.access import jetstream_for
from eventstack.model.diagnostics import warn
from eventstack.model.handler import (
    Assessment,
    GuardedChange,
    Handler,
    Props,
    has_unknowns,
)
from eventstack.model.problems import EventstackError
from eventstack.model.wording import listed


class PublishingHandler(Handler):
    """For an entry that `holds` the stream of each of its `subjects`."""

    def assess(self, change: GuardedChange) -> Assessment:
        """Nothing is lost, but this is the one call that a preview makes for a removed resource too."""
        remaining, gone = (change.wanted or {}).get("subjects", {}), defaultdict(list)
        for subject, stream in change.was["subjects"].items():
            if not any(covers(kept, subject) for kept in remaining):
                gone[stream].append(subject)
        for stream, subjects in gone.items():
            try:
                _name_other_readers(change.context, stream, subjects)
            except EventstackError as error:
                warn(f"cannot tell who else reads {listed(subjects)}: {error}")
        return Assessment()


def _name_other_readers(context: Props, stream: str, subjects: list[str]) -> None:
    jetstream = jetstream_for(context["server"])
    consumers = jetstream.consumers(stream) if jetstream.stream(stream) else []
    others = [each for each in consumers if not each.is_ours(context["owner"]) and not each.feeds_a_stream]
    for subject in subjects:
        if readers := [each.key for each in others if filters_overlap(each.config["filter_subjects"], [subject])]:
            warn(
                f"{context['component'].partition('/')[2]} stops publishing {subject}, which consumers read that are "
                f"not ours: {', '.join(sorted(readers))}"
            )


class PublishersHandler(PublishingHandler):
    def check(self, olds: Props, news: Props) -> Props:
        outside = [each for each in news["published"] if each["external"]]
        for each in outside if not has_unknowns(news["server"]) else ():
            jetstream = jetstream_for(news["server"])
            live = jetstream.stream(each["stream"])
            stored = live.config.get("subjects", ()) if live else ()
            if not any(covers(subject, each["subject"]) for subject in stored):
                found = f"stores only {listed(stored) or 'copies'}" if live else "does not exist"
                raise EventstackError(
                    f"`{each['subject']}` of {each['by']} would not be stored: on {jetstream.name}, the external "
                    f"stream {each['stream']} {found}. Have its owner change that, or correct its `subjects`."
                )
        return news

    def create(self, props: Props) -> tuple[str, Props]:
        return "publishers", props
