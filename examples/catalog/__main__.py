"""Deploys what the config describes, with the helpdesk catalog beside the built-in one."""

from helpdesk import CATALOG

from eventstack.program.deploy import build, export, load

export(build(load([CATALOG])))
