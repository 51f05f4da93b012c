"""Tells how the program was started. It imports nothing heavy, since the collector asks before the SDK is loaded."""

import sys


def has_own_process() -> bool:
    """False for an inline program of the Automation API, whose process lives on."""
    return any(word.endswith("pulumi-language-python-exec") for word in sys.orig_argv)
