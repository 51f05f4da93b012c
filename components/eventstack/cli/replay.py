"""`eventstack replay` says what a consumer would read again, asks, and moves its position back."""

import argparse
from collections.abc import Iterator, Sequence
from datetime import datetime

from eventstack.broker.nats.replay import DeadLetter, Replay, remove_dead_letters, sequence_at, why_gone
from eventstack.cli.arguments import confirm
from eventstack.cli.display import Line, show
from eventstack.clients.nats.live import LiveAsset
from eventstack.model.problems import EventstackError, counted, listed
from eventstack.program.live import open_environment
from eventstack.status.consumer import NamedConsumer, find_consumer

_RECREATING = (
    "The consumer is deleted and made again at that position. A reader may have to restart, and one that insists on "
    "a `deliverPolicy` may refuse it, since it is `by_start_sequence` on the server from then on."
)


def run(args: argparse.Namespace) -> int:
    environment = open_environment(args.stack, args.config, args.catalog, deployed=args.deployed)
    consumer = find_consumer(args.consumer, environment)
    jetstream, stream = consumer.jetstream, consumer.stream(consumer.live.stream)
    letters = list(consumer.dead_letters())
    asked = args.from_sequence or (args.from_time and sequence_at(jetstream, stream, args.from_time))
    in_range = [each for each in letters if each.sequence >= (asked or 0)]
    held = {each for each in in_range if each.message_in(jetstream, stream.stream)}
    gone = _describe_gone(consumer, stream, [each for each in in_range if each not in held])
    if not (asked or held):
        raise EventstackError(gone or f"{consumer.name} has no dead letters. Pass `--from-time` or `--from-sequence`.")
    replay = Replay.starting_at(jetstream, consumer.live, stream, asked or min(each.sequence for each in held))
    if (obstacle := replay.why_not_in_place()) and not args.recreate:
        raise EventstackError(f"{obstacle}. With `--recreate`, this happens instead: {_RECREATING}")
    replay.refuse_losses()
    sentences = [*_describe(consumer, replay, len(held)), _describe_gaps(args, stream), gone, obstacle and _RECREATING]
    show(Line(sentence) for sentence in sentences if sentence)
    confirm("Replay?", args.yes)
    if obstacle:
        replay.recreate()
    else:
        replay.reset()
    show([Line(f"{consumer.name} reads again from number {replay.start}.", "green")])
    if held:
        try:
            remove_dead_letters(jetstream, consumer.dead_letter_streams["stream"], letters, held)
        except EventstackError as error:
            raise EventstackError(f"the replay has started, but its dead letters are still listed: {error}") from None
    return 0


def _describe(consumer: NamedConsumer, replay: Replay, letters: int) -> Iterator[str]:
    start = f"number {replay.start} of {replay.live.stream}"
    among = f", with {counted(letters, 'dead letter')}" if letters else ""
    yield f"{consumer.name} will read {replay.amount()} again{among}, from {start}."
    yield "That includes each one that it has handled since. No other consumer gets any."
    if replay.live.info.get("paused"):
        yield "It is paused, so they wait until it resumes."


def _describe_gaps(args: argparse.Namespace, stream: LiveAsset) -> str:
    state = stream.info["state"]
    is_earlier = (args.from_sequence and args.from_sequence < state["first_seq"]) or (
        args.from_time and state["first_seq"] > 1 and args.from_time < datetime.fromisoformat(state["first_ts"])
    )
    if is_earlier:
        return f"The stream no longer holds anything before number {state['first_seq']}, of {state['first_ts'][:19]}Z."
    has_gaps = stream.config["retention"] != "limits"
    return f"The stream holds only some of what it has read{why_gone(stream)}." if has_gaps else ""


def _describe_gone(consumer: NamedConsumer, stream: LiveAsset, letters: Sequence[DeadLetter]) -> str:
    if not letters:
        return ""
    numbers, first = listed([str(each.sequence) for each in letters]), str(letters[0].sequence)
    text = (
        f"{stream.stream} no longer holds {counted(len(letters), 'dead letter')} (number {numbers}){why_gone(stream)}."
    )
    if consumer.dead_letter_streams["bodies"] != stream.stream:
        text += f" A copy may: {consumer.command('dead-letters', first, '--raw')} writes its body."
    return f"{text} To take one off the list, run {consumer.command('dead-letters', first, '--dismiss')}."
