"""The private parts of Pulumi's SDK: they stay in one module, and leave the process as it was."""

import asyncio
import re
import sys
from pathlib import Path

import pulumi
import pytest

import eventstack
from eventstack.engine import sdk
from eventstack.model.problems import EventstackError


def test_only_one_module_reaches_into_the_sdk():
    package = Path(eventstack.__file__).parent
    private = re.compile(r"from pulumi\.runtime|pulumi\.runtime\.\w+\.\w|_childResources|_pulumi_name|modules\[.__main")
    assert [file.name for file in package.rglob("*.py") if private.search(file.read_text())] == ["sdk.py"]


def test_an_sdk_that_lacks_a_part_gets_a_clear_message(monkeypatch):
    monkeypatch.delattr(pulumi.runtime.config, "CONFIG")
    with pytest.raises(EventstackError, match=r"SDK lacks `config:CONFIG`.* requirements\.txt"):
        sdk.config_under("eventstack:")


def test_what_a_program_changes_is_undone_when_it_ends():
    def hooks():
        return sys.excepthook, sys.unraisablehook, pulumi.runtime.settings.grpc_error_to_exception

    async def program():
        for _ in range(2):
            sdk.end_quietly_when_interrupted()
        return hooks()

    before, loop = hooks(), asyncio.new_event_loop()
    during = loop.run_until_complete(program())
    loop.close()
    assert not set(before) & set(during)
    assert hooks() == before


@pytest.mark.parametrize("later", ["asyncio.current_task().add_done_callback", "atexit.register"])
def test_an_interrupt_that_comes_after_the_program_prints_no_traceback(project, later):
    program = f"""
        import asyncio, atexit, signal
        from eventstack.engine import sdk

        def interrupt(*_):
            print("interrupted", flush=True)
            signal.raise_signal(signal.SIGINT)

        sdk.end_quietly_when_interrupted()
        {later}(interrupt)
    """
    ended = project(program=program, cluster=False).preview(check=False)
    assert "interrupted" in ended.text
    assert "Traceback" not in ended.text


@pytest.mark.parametrize("answer", ["context canceled", "another fault"])
def test_a_call_that_the_engine_cancels_fails_the_run_with_no_traceback(project, answer):
    program = f"""
        import grpc, pulumi
        from eventstack.engine import sdk

        class Answer(grpc.RpcError):
            code = lambda _: grpc.StatusCode.UNKNOWN
            details = lambda _: "{answer}"

        def register(_):
            raise Answer

        sdk.end_quietly_when_interrupted()
        pulumi.runtime.settings.get_monitor().RegisterResource = register
        pulumi.ComponentResource("test:index:Late", "late")
    """
    ended = project(program=program, cluster=False).preview(check=False)
    assert ended.code != 0
    assert ("Traceback" in ended.text) == (answer == "another fault")
