"""A fork of a warm Python passes for the process that Pulumi started."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import wait_until
from tests.support.runner import command_line

HOST = """
import json, os, sys
seen = {"argv": [sys.argv, sys.orig_argv], "cwd": os.getcwd(), "path": sys.path[0], "note": os.environ["NOTE"]}
loaded = sorted(sys.modules.keys() & {"pulumi", "eventstack"})
print(json.dumps({"seen": seen, "loaded": loaded, "pid": os.getpid(), "hash": hash("a")}), flush=True)
sys.exit(int(input()))
"""


@pytest.fixture
def start(scope, warm_python, tmp_path):
    host = tmp_path / "pulumi-language-python-exec"
    host.write_text(HOST)

    def start(**settings):
        env = scope.env({"PYTHONDONTWRITEBYTECODE": "", "EVENTSTACK_COLD_PYTHON": "", "NOTE": "a=b", **settings})
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, host, "--stack", "test"]
        process = subprocess.Popen(command, cwd="/", env=env | warm_python.variables(env), text=True, **pipes)
        return process, json.loads(process.stdout.readline())

    return start


def test_a_fork_sees_what_a_new_python_does_and_gives_its_exit_code(start):
    runs = [start(), start(), start(EVENTSTACK_COLD_PYTHON="1"), start(TZ="Pacific/Chatham")]
    for process, _ in runs:
        process.communicate("32\n")
        assert process.returncode == 32

    reports = [report for _, report in runs]
    assert [report["loaded"] for report in reports] == [["eventstack", "pulumi"]] * 2 + [[], []]
    assert reports[0]["seen"] == reports[2]["seen"]
    assert reports[0]["hash"] != reports[1]["hash"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_for_the_proxy_ends_the_fork(start, how):
    process, report = start()
    with process:
        assert Path(f"/proc/{report['pid']}").exists()
        process.send_signal(how)
        assert process.wait() == -how
        wait_until(lambda: not command_line(report["pid"]), "the fork to end")
        assert ("KeyboardInterrupt" in process.stderr.read()) == (how == signal.SIGINT)
