"""Installs packages from conda-forge into a folder. A process of its own, so that Ctrl-C ends it at once."""

import argparse
import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(target: Path, cache: Path, specs: list[str], alone: bool) -> None:
    gateway = rattler.Gateway(cache_dir=cache / "index")
    records = await rattler.solve(["conda-forge"], specs, gateway, virtual_packages=rattler.VirtualPackage.detect())
    if alone:
        names = {spec.partition("=")[0] for spec in specs}
        records = [record for record in records if record.name.normalized in names]
    await rattler.install(records, target, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--alone", action="store_true")
    try:
        asyncio.run(install(**vars(parser.parse_args())))
    except Exception as error:  # rattler's errors share no base class
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    # One of rattler's threads may still call into Python, which aborts an interpreter that is shutting down.
    os._exit(0)
