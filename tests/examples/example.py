"""Runs an example from its own files, changing only where it finds Python and its servers."""

import sys

import yaml

from sandbox import REPOSITORY

EXAMPLES = REPOSITORY / "examples"


def read(example, file):
    return yaml.safe_load((EXAMPLES / example / file).read_text())


def example_project(project, example, config=None, **options):
    settings = read(example, "Pulumi.yaml")
    settings["runtime"]["options"]["virtualenv"] = sys.prefix
    program = (EXAMPLES / example / "__main__.py").read_text()
    files = {"Pulumi.yaml": yaml.safe_dump(settings), **options.pop("files", {})}
    return project(config, name=settings["name"], program=program, files=files, **options)
