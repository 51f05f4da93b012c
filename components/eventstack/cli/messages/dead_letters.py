"""`eventstack dead-letters`."""

import argparse
import base64
import json
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from eventstack.broker.nats.replay import DeadLetter, dead_letters, remove
from eventstack.cli.display import Block, Grid, Line, show
from eventstack.cli.live.arguments import confirm
from eventstack.cli.live.consumer import NamedConsumer, find_consumer
from eventstack.clients.nats.jetstream import Message
from eventstack.model.health import rounded_size
from eventstack.model.problems import EventstackError
from eventstack.model.wording import counted


def run(args: argparse.Namespace) -> int:
    if args.raw and (args.number is None or sys.stdout.isatty()):
        raise EventstackError("`--raw` writes one body to a file or a pipe. Give a NUMBER, and add `> FILE`.")
    consumer = find_consumer(args)
    if not consumer.keepers:
        raise EventstackError(
            f"{consumer.name} keeps no dead letters. To keep them from now on, set `deadLetters: true`."
        )
    if args.dismiss:
        _dismiss(consumer, args)
    elif args.number is None:
        _list(consumer, args)
    else:
        _show(consumer, args)
    return 0


def _letters(consumer: NamedConsumer) -> Iterator[DeadLetter]:
    return dead_letters(consumer.jetstream, consumer.stream(consumer.keepers["stream"]))


def _message(consumer: NamedConsumer, letter: DeadLetter) -> Message | None:
    """A mirror may be behind its stream, or have the narrower limits."""
    streams = dict.fromkeys((consumer.keepers["bodies"], consumer.live.stream))
    return next(filter(None, (letter.message_in(consumer.jetstream, stream) for stream in streams)), None)


def _list(consumer: NamedConsumer, args: argparse.Namespace) -> None:
    total = consumer.stream(consumer.keepers["stream"]).messages
    found = [(letter, _message(consumer, letter)) for letter in islice(_letters(consumer), args.limit)]
    if args.json:
        print(json.dumps({"total": total, "deadLetters": [_data(*each) for each in found]}, indent=2))
        return
    blocks: list[Block] = [
        Line(f"{consumer.name} has {counted(total, 'dead letter') if total else 'no dead letters'}.")
    ]
    if found:
        rows = [list(map(Line, _cells(*each))) for each in found]
        blocks += [Line(), Grid(["number", "given up", "subject", "size", "why"], rows), Line()]
        blocks += [Line(f"{total - len(found):,} more are left out; raise `--limit`.")] if total > len(found) else []
        blocks.append(Line(f"To see one, run {consumer.command('dead-letters', str(found[0][0].sequence))}."))
    show(blocks)


def _cells(letter: DeadLetter, message: Message | None) -> tuple[str, ...]:
    content = (message.subject, rounded_size(len(message.body))) if message else ("(no longer held)", "-")
    return str(letter.sequence), f"{letter.time[:19]}Z", *content, letter.fate


def _data(letter: DeadLetter, message: Message | None) -> dict[str, Any]:
    return {
        "number": letter.sequence,
        "givenUp": letter.time,
        "deliveries": letter.deliveries,
        "isTerminated": letter.is_terminated,
        "reason": letter.reason,
        "subject": message and message.subject,
        "published": message and message.time,
        "size": message and len(message.body),
    }


def _not_listed(consumer: NamedConsumer, number: int) -> EventstackError:
    return EventstackError(
        f"number {number} is no dead letter of {consumer.name}. See {consumer.command('dead-letters')}."
    )


def _show(consumer: NamedConsumer, args: argparse.Namespace) -> None:
    if (letter := next((each for each in _letters(consumer) if each.sequence == args.number), None)) is None:
        raise _not_listed(consumer, args.number)
    if (message := _message(consumer, letter)) is None:
        raise EventstackError(
            f"the stream {consumer.keepers['bodies']} no longer holds number {letter.sequence}. To take it off the "
            f"list, run {consumer.command('dead-letters', str(letter.sequence), '--dismiss')}."
        )
    headers = [line for line in message.headers.decode(errors="backslashreplace").split("\r\n")[1:] if line]
    if args.raw:
        sys.stdout.buffer.write(message.body)
    elif args.json:
        body = base64.b64encode(message.body).decode()
        print(json.dumps(_data(letter, message) | {"headers": headers, "bodyBase64": body}, indent=2))
    else:
        about = [
            Line(f"Number {letter.sequence} on {message.subject}, published at {message.time[:19]}Z", "bold"),
            Line(f"It {letter.fate} at {letter.time[:19]}Z."),
        ]
        body_lines = message.body.decode(errors="backslashreplace").split("\n")
        show([*about, *(Line(each, "dim") for each in headers), Line(), *map(Line, body_lines)])


def _dismiss(consumer: NamedConsumer, args: argparse.Namespace) -> None:
    letters = consumer.letters()
    going = {each for each in letters if args.number in (None, each.sequence)}
    if not going and args.number:
        raise _not_listed(consumer, args.number)
    amount = counted(len(going), "dead letter")
    if going:
        show([Line(f"This takes {amount} off the list of {consumer.name}, for good and without a replay.")])
        confirm("Dismiss?", args.yes)
        remove(consumer.jetstream, consumer.keepers["stream"], letters, going)
    show([Line(f"Dismissed {amount}.")])
