"""Runs each benchmark and its baseline in turn, and prints the medians as a Markdown table."""

import argparse
import compileall
import statistics
import sys
import tempfile
from pathlib import Path

import eventstack
from benchmarks.scenarios import LEDGER, ON_REQUEST, SCENARIOS, Row, Sample
from sandbox import formance


def table_row(row: Row, samples: list[Sample]) -> str:
    ours, baseline = (
        statistics.median(sample.value for sample in samples if sample.row == row and sample.is_baseline == side)
        for side in (False, True)
    )
    ratio = ours / baseline
    verdict = "" if row.target is None else f"{row.target:g}, {'met' if ratio <= row.target else '**missed**'}"
    return f"| {row.work} | {ours:.1f} {row.unit} | {baseline:.1f} {row.unit} | {ratio:.2f} | {verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog='example: make bench ARGS="--only one --rounds 5"')
    parser.add_argument(
        "--only", nargs="+", choices=SCENARIOS, default=[name for name in SCENARIOS if name not in ON_REQUEST]
    )
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    args = parser.parse_args()
    # As pip has done for the baseline's packages. Under PYTHONDONTWRITEBYTECODE, a checkout is compiled in each run.
    compileall.compile_dir(Path(eventstack.__file__).parent, quiet=1)
    samples: list[Sample] = []
    obstacle = "ledger" in args.only and formance.obstacle("operator", "ledger")
    with tempfile.TemporaryDirectory() as scratch:
        for name in (name for name in args.only if not (name == "ledger" and obstacle)):
            for round_ in range(args.rounds):
                for is_baseline in (True, False) if round_ % 2 == 0 else (False, True):
                    for sample in SCENARIOS[name](Path(scratch), is_baseline):
                        side = "baseline" if sample.is_baseline else "Eventstack"
                        print(f"{sample.row.work}: {side} {sample.value:.2f} {sample.row.unit}", file=sys.stderr)
                        samples.append(sample)
    print("\n| Work | Eventstack | Baseline | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    for row in dict.fromkeys(sample.row for sample in samples):
        print(table_row(row, samples))
    if obstacle:
        print(f"| {LEDGER} | | | | {obstacle} |")


main()
