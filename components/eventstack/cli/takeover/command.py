"""`eventstack takeover finish`, `undo` and `retry`."""

import argparse
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from eventstack.cli.arguments import add_command, add_environment_options, confirm
from eventstack.model.problems import EventstackError, choose_from

if TYPE_CHECKING:
    from eventstack.adoption.open import Takeover
    from eventstack.adoption.proposal import Proposal
    from eventstack.adoption.state import State


def add_parser(subparsers: Any) -> None:
    summary = "Ends what `adopt: true` began: keeps the objects for good, or hands them back."
    group = subparsers.add_parser("takeover", help=summary, description=summary)
    actions = group.add_subparsers(title="commands", metavar="COMMAND", required=True)
    finish = add_command(
        actions,
        "finish",
        _finish,
        "Removes the former owner's records, so that none of its clean-up ever runs.",
        "Those are a Helm release's revisions, NACK's objects, or the objects of Formance's operator. "
        "It refuses while anything is still theirs. There is no `undo` after it.",
        "eventstack takeover finish --stack prod",
    )
    undo = add_command(
        actions,
        "undo",
        _undo,
        "Hands the objects back as they were, and takes them out of Pulumi's state.",
        "`pulumi up` then refuses to take them again, and `pulumi destroy` leaves them alone.",
        "eventstack takeover undo shop --stack prod",
    )
    retry = add_command(
        actions,
        "retry",
        _retry,
        "Lets `pulumi up` take over again what `undo` has handed back.",
        "It changes only Pulumi's state.",
        "eventstack takeover retry --stack prod",
    )
    for parser in (finish, undo, retry):
        parser.add_argument("names", nargs="*", metavar="NAME", help="stacks or brokers of the config; by default all")
        add_environment_options(parser)
    for parser in (finish, undo):
        parser.add_argument("-y", "--yes", action="store_true", help="does not ask")


def _finish(args: argparse.Namespace) -> int:
    from eventstack.adoption.finish import propose_finish

    return _propose(args, lambda takeovers, _: propose_finish(takeovers))


def _undo(args: argparse.Namespace) -> int:
    from eventstack.adoption.undo import propose_undo

    return _propose(args, propose_undo)


def _retry(args: argparse.Namespace) -> int:
    from eventstack.cli.takeover.scope import Scope

    state = Scope(args.stack, args.config, args.catalog).read_state()
    titles = [title for title in state.held if not args.names or title.partition("/")[2] in args.names]
    for title in titles:
        state.release(title)
    state.save()
    names = ", ".join(title.partition("/")[2] for title in titles)
    print(f"`pulumi up` with `adopt: true` will take over {names} again." if titles else "Nothing is handed back.")
    return 0


def _propose(args: argparse.Namespace, propose: Callable[[Sequence["Takeover"], "State"], "Proposal"]) -> int:
    from eventstack.adoption.open import find_takeover
    from eventstack.cli.takeover.scope import Scope

    scope = Scope(args.stack, args.config, args.catalog)

    def look() -> "Proposal | None":
        state = scope.read_state()
        components = scope.components(state)
        for name in set(args.names) - (known := {each.plan.name for each in components}):
            raise EventstackError(f"the environment has no stack or broker `{name}`. {choose_from(name, known)}")
        chosen = (each for each in components if not args.names or each.plan.name in args.names)
        takeovers = list(filter(None, (find_takeover(each, scope.predecessors) for each in chosen)))
        return propose(takeovers, state) if takeovers else None

    if (proposal := look()) is None:
        print("No takeover is open.")
        return 0
    proposal.raise_obstacles()
    print("\n".join(proposal.lines))
    if not args.yes:
        confirm("\nGo ahead?", args.yes)
        shown, proposal = proposal.lines, look()
        if proposal is None or proposal.lines != shown or proposal.obstacles:
            raise EventstackError("something has changed since this was shown, and nothing was done. Run it again.")
    for step in proposal.steps:
        step()
    print("\n".join(("", *proposal.afterwards)))
    return 0
