"""The options of both commands."""

import argparse
from datetime import UTC, datetime, timedelta
from typing import Any

from eventstack.cli.arguments import add_command
from eventstack.cli.live.arguments import add_live_options, seconds

_CONSUMER = "as `eventstack status` names it"


def add_parser(subparsers: Any) -> None:
    letters = add_command(
        subparsers,
        "dead-letters",
        _dead_letters,
        "Lists what a consumer gave up on, or shows one.",
        "Only --dismiss changes anything.",
        "eventstack dead-letters mall/orders-baskets",
        "eventstack dead-letters mall/orders-baskets 1204",
        "eventstack dead-letters mall/orders-baskets 1204 --raw > body.bin",
        "eventstack dead-letters mall/orders-baskets 1204 --dismiss",
    )
    letters.add_argument("consumer", metavar="STACK/CONSUMER", help=_CONSUMER)
    letters.add_argument("number", metavar="NUMBER", nargs="?", type=_number, help="a message's number in its stream")
    add_live_options(letters)
    letters.add_argument("--limit", metavar="N", type=_number, default=50, help="list so many; by default 50")
    form = letters.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--raw", action="store_true", help="write only the body of NUMBER, byte for byte")
    form.add_argument("--dismiss", action="store_true", help="take NUMBER, or all, off the list without a replay")
    letters.add_argument("-y", "--yes", action="store_true", help="do not ask")

    replay = add_command(
        subparsers,
        "replay",
        _replay,
        "Has one consumer read again.",
        "It reads every message of its own from the start on, by default from its first dead letter. The command says "
        "how many, and asks.",
        "eventstack replay mall/orders-baskets",
        "eventstack replay mall/orders-baskets --from-time 2h",
        "eventstack replay mall/orders-baskets --from-sequence 1204 --yes",
    )
    replay.add_argument("consumer", metavar="STACK/CONSUMER", help=_CONSUMER)
    add_live_options(replay)
    start = replay.add_mutually_exclusive_group()
    start.add_argument("--from-sequence", metavar="NUMBER", type=_number, help="a message's number in its stream")
    start.add_argument("--from-time", metavar="TIME", type=_instant, help="2026-01-31T08:00:00Z, or 2h for so long ago")
    replay.add_argument("--recreate", action="store_true", help="make the consumer again where NATS cannot move it")
    replay.add_argument("-y", "--yes", action="store_true", help="do not ask")


def _dead_letters(args: argparse.Namespace) -> int:
    from eventstack.cli.messages.dead_letters import run

    return run(args)


def _replay(args: argparse.Namespace) -> int:
    from eventstack.cli.messages.replay import run

    return run(args)


def _number(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**63):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 on.")
    return int(text)


def _instant(text: str) -> datetime:
    try:
        instant = datetime.fromisoformat(text) if "-" in text else datetime.now(UTC) - timedelta(seconds=seconds(text))
    except (ValueError, argparse.ArgumentTypeError):
        instant = None
    if instant is None or instant.tzinfo is None:
        raise argparse.ArgumentTypeError("write a time with its zone, as 2026-01-31T08:00:00Z, or an age, as 2h.")
    return instant
