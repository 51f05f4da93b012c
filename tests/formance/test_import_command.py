"""`eventstack import` as a user runs it."""

import io
import json
import stat
import subprocess
import sys

import pytest
import yaml

from eventstack.cli.main import main
from tests.formance.operator_input import BASE, as_yaml, resource, setting

AWKWARD = 'it\'s "a" `date` $(date) $HOME \\n !\n# é\r\n'
INPUT = [*BASE, resource("Auth"), resource("AuthClient", "acme-cli", id="cli", secret=AWKWARD)]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_import(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return main(["import", *arguments]), *capsys.readouterr()

    return run_import


def test_the_env_file_is_private_safe_to_source_and_keeps_what_it_held(run, tmp_path):
    file = tmp_path / "secrets.env"
    file.write_text("export MINE=1")
    file.chmod(0o644)
    code, config, notes = run("--env-file", "secrets.env", stdin=as_yaml(*INPUT))
    assert (code, stat.S_IMODE(file.stat().st_mode)) == (0, 0o600)
    assert "secret: {env: ACME_CLIENT_CLI_SECRET}" in config
    assert not any(secret in config + notes for secret in ("hush", "$HOME"))
    script = '. ./secrets.env; printf %s "$MINE|$FORMANCE_POSTGRES_PASSWORD|$ACME_CLIENT_CLI_SECRET"'
    assert (
        subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout.decode() == f"1|db-hush|{AWKWARD}"
    )
    before = file.read_bytes()
    assert run("--env-file", "secrets.env", stdin=as_yaml(*INPUT))[:2] == (0, config)
    assert file.read_bytes() == before


def test_a_failed_import_prints_no_config_and_writes_no_file(run, tmp_path):
    code, config, message = run("--env-file", "secrets.env", stdin=as_yaml(*INPUT, setting("unknown", "1")))
    assert (code, config, list(tmp_path.iterdir())) == (1, "", [])
    assert message.startswith("error: <stdin>:")
    for arguments, words in ((["nowhere.yaml"], "cannot read"), (["--env-file", "no/where"], "cannot write")):
        code, config, message = run(*arguments, stdin=as_yaml(*INPUT))
        assert (code, config, words in message) == (1, "", True)


def test_every_form_of_the_input_gives_the_same_config(run, tmp_path):
    code, expected, notes = run(stdin=as_yaml(*INPUT))
    assert (code, "were not saved" in notes) == (0, True)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "a.yaml").write_bytes(
        f"\ufeff---\n---\n{as_yaml(*INPUT[:2])}---\n".replace("\n", "\r\n").encode()
    )
    (tmp_path / "folder" / "b.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": INPUT[2:]}))
    assert run("folder")[:2] == run("folder/b.json", "-", stdin=as_yaml(*INPUT[:2]))[:2] == (0, expected)


def test_secrets_go_encrypted_into_a_pulumi_stack_and_replace_none(project):
    pulumi = project(cluster=False, files={"in.yaml": as_yaml(*INPUT)})
    printed = pulumi.run("eventstack", "import", "in.yaml", "--stack", "test").stdout
    stack = yaml.safe_load(printed)["config"]["eventstack:stacks"]["acme"]
    assert stack["postgres"]["password"] == {"config": "formance-postgres-password"}
    stored = json.loads(pulumi.pulumi("config", "--json", "--show-secrets").stdout)["eventstack:secrets"]["objectValue"]
    assert stored == {"formance-postgres-password": "db-hush", "acme-client-cli-secret": AWKWARD}
    saved = (pulumi.directory / "Pulumi.test.yaml").read_text()
    assert "hush" not in saved

    pulumi.write("in.yaml", as_yaml(*INPUT).replace("db-hush", "other"))
    refused = pulumi.run("eventstack", "import", "in.yaml", "--stack", "test", check=False)
    assert (refused.code, "another value for formance-postgres-password" in refused.text) == (1, True)
    assert (pulumi.directory / "Pulumi.test.yaml").read_text() == saved
