"""`sandbox/run` gives a command a private sandbox and leaves nothing behind, however it ends."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from eventstack.clients.kafka.access import kafka_for
from sandbox import REPOSITORY
from tests.support import wait_until
from tests.support.runner import Runner, command_line

CTRL_C = "\x03"
LOOPBACK_IN_PROC = "0100007F"
IPV4_IN_IPV6 = "0000000000000000FFFF0000"  # Java's sockets take both kinds of address
LISTENING = "0A"


def listening_addresses(pids):
    sockets = set()
    for descriptor in (file for pid in pids for file in Path(f"/proc/{pid}/fd").glob("*")):
        with contextlib.suppress(OSError):
            sockets.add(str(descriptor.readlink()))
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    own = [row for row in rows if row[3] == LISTENING and f"socket:[{row[9]}]" in sockets]
    return {row[1].split(":")[0].removeprefix(IPV4_IN_IPV6) for row in own}


def test_two_run_at_once_and_end_by_error_and_by_ctrl_c(tmp_path_factory):
    script = """
        kubectl create namespace mine
        command -v pulumi eventstack python
        setsid sleep 600 &
    """
    with (
        Runner(tmp_path_factory.mktemp("first"), "--kafka", script=script) as first,
        Runner(tmp_path_factory.mktemp("second"), script=script) as second,
    ):
        first.wait_until_started()
        second.wait_until_started()
        for name in ("KUBECONFIG", "NATS_URL", "EMQX_API_URL", "PULUMI_BACKEND_URL"):
            assert first.env[name] != second.env[name]
        assert first.env["PULUMI_CONFIG_PASSPHRASE"] == "sandbox"
        assert kafka_for({"url": first.env["KAFKA_URL"]}).nodes() == {0: None}
        assert second.env.get("KAFKA_URL") == os.environ.get("KAFKA_URL")
        assert listening_addresses(first.processes()) == {LOOPBACK_IN_PROC}

        first.type("7\n")
        assert first.wait() == 7
        assert (first.processes(), first.folder.exists()) == ([], False)
        assert subprocess.run(["kubectl", "get", "namespace", "mine"], env=second.env).returncode == 0

        second.type(CTRL_C)
        assert second.wait() == 130
        assert (second.processes(), second.folder.exists()) == ([], False)
        assert "Traceback" not in second.output


def test_nothing_outlives_a_killed_runner(tmp_path):
    with Runner(tmp_path) as runner:
        runner.wait_until_started()
        assert len(runner.processes()) > 5
        runner.process.kill()
        wait_until(lambda: not runner.folder.exists(), "the janitor")
        assert runner.processes() == []


def test_ctrl_c_during_start_up(tmp_path):
    with Runner(tmp_path) as runner:
        wait_until(lambda: any(b"kube-apiserver" in command_line(pid) for pid in runner.processes()))
        runner.type(CTRL_C)
        assert runner.wait() == 130
        assert (runner.processes(), runner.output) == ([], "")


def test_a_command_is_required():
    done = subprocess.run([REPOSITORY / "sandbox/run"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("sandbox: Name a command")


@pytest.mark.parametrize("command", [["sandbox/run", "true"], ["make", "up"]])
def test_another_system_is_pointed_to_a_cluster_of_its_own(command, tmp_path):
    (tmp_path / "uname").write_text("#!/bin/sh\necho Darwin\n")
    (tmp_path / "uname").chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert done.returncode != 0
    assert "needs Linux, and this is Darwin" in done.stderr
    assert "a cluster of your own" in done.stderr
