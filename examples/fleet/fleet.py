"""Deploys one Pulumi stack for each tenant: the canary first, then the others a few at a time."""

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pulumi import automation
from pydantic import Field

from eventstack.model.documents import read_documents
from eventstack.model.kubernetes.names import DnsLabel
from eventstack.model.problems import EventstackError, Findings, choose_from
from eventstack.model.spec import Spec, require

PROJECT = Path(__file__).parent
EVENTSTACK = Path(sys.executable).with_name("eventstack")
_QUIET_OPERATIONS = ("same", "refresh", "read")


class Fleet(Spec):
    context: str = Field(description="The kube context, so that the fleet cannot land on another cluster.")
    canary: str = Field(description="The tenant that goes first.")
    tenants: dict[DnsLabel, dict[str, Any]] = Field(description="Each tenant's stack.")


@dataclass(frozen=True)
class Outcome:
    tenant: str
    seconds: float
    summary: str
    error: str | None = None


def read_fleet(path: Path) -> Fleet:
    documents, findings = read_documents(path), Findings((path.name,))
    fleet = require(Fleet, documents[0].data if documents else {}, findings)
    if fleet.canary not in fleet.tenants:
        findings.at("canary").error(f"there is no tenant `{fleet.canary}`", choose_from(fleet.canary, fleet.tenants))
    findings.raise_errors()
    return fleet


def deploy(fleet: Fleet, tenant: str, action: str) -> Outcome:
    started = time.monotonic()
    config = {"kubernetes:context": fleet.context, "eventstack:stacks": json.dumps({tenant: fleet.tenants[tenant]})}
    try:
        stack = automation.create_or_select_stack(tenant, work_dir=str(PROJECT))
        stack.set_all_config({key: automation.ConfigValue(value) for key, value in config.items()})
        # Pulumi passes over a misplaced key or YAML document, and `up` would remove what stands in it.
        check = subprocess.run([EVENTSTACK, "check", "--stack", tenant], cwd=PROJECT, capture_output=True, text=True)
        if check.returncode:
            return Outcome(tenant, time.monotonic() - started, "FAILED", check.stderr.strip("\n"))
        if action == "preview":
            changes = stack.preview(color="never").change_summary
        else:
            changes = stack.up(color="never").summary.resource_changes or {}
    except automation.CommandError as error:
        output = str(error).partition("Diagnostics:")[2].partition("\nResources:")[0] or str(error)
        return Outcome(tenant, time.monotonic() - started, "FAILED", output.strip("\n"))
    names = {str(getattr(operation, "value", operation)): count for operation, count in changes.items()}
    summary = ", ".join(f"{count} {name}" for name, count in names.items() if name not in _QUIET_OPERATIONS)
    return Outcome(tenant, time.monotonic() - started, summary or "no changes")


def roll_out(fleet: Fleet, action: str, parallel: int) -> list[Outcome]:
    outcomes: list[Outcome] = []

    def report(outcome: Outcome) -> None:
        outcomes.append(outcome)
        progress = f"[{len(outcomes)}/{len(fleet.tenants)}]"
        print(f"{progress} {outcome.tenant}: {outcome.summary} ({outcome.seconds:.1f} s)", flush=True)

    report(deploy(fleet, fleet.canary, action))
    if outcomes[0].error:
        print("The canary failed, so no other tenant was touched.")
        return outcomes
    pool = ThreadPoolExecutor(parallel)
    try:
        others = [pool.submit(deploy, fleet, tenant, action) for tenant in fleet.tenants if tenant != fleet.canary]
        for finished in as_completed(others):
            report(finished.result())
    finally:
        pool.shutdown(cancel_futures=True)  # after Ctrl-C, the running ones end and no other starts
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="example: python fleet.py up --parallel 4")
    parser.add_argument("action", choices=("preview", "up"))
    parser.add_argument("--tenants", type=Path, default=PROJECT / "tenants.yaml", metavar="FILE")
    parser.add_argument("--parallel", type=int, default=3, choices=range(1, 65), metavar="N", help="default: 3")
    args = parser.parse_args()
    try:
        fleet = read_fleet(args.tenants)
    except EventstackError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    failed = [outcome for outcome in roll_out(fleet, args.action, args.parallel) if outcome.error]
    for outcome in failed:
        print(f"\n{outcome.tenant} failed:\n{outcome.error}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
