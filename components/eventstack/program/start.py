"""The program imports this first, so that the rest of its imports run with the collector relaxed."""

from eventstack.engine import collector

collector.relax()
