"""What the command reads from folders, and writes beside the config."""

import base64
import subprocess
from pathlib import Path

import pytest
import yaml

from eventstack.cli.main import main
from eventstack.model.printing import to_yaml
from eventstack.program.offline import check_text
from tests.importing.support import deployment, manifest, variables


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(objects, *arguments, code=0):
        Path("in.yaml").write_text(to_yaml(objects))
        assert main(["import", "in.yaml", *arguments, "-n", "shop"]) == code
        captured = capsys.readouterr()
        return captured.err if code else captured.out

    monkeypatch.chdir(tmp_path)
    return run


def test_subfolders_are_read(run):
    Path("k8s/apps/.git").mkdir(parents=True)
    Path("k8s/apps/api.YML").write_text(to_yaml([deployment("api")]))
    Path("k8s/apps/.git/other.yaml").write_text("not: an object")
    Path("k8s/apps/up").symlink_to("..")
    assert "api:" in run([deployment()], "k8s")
    Path("k8s/kustomization.yaml").write_text("{apiVersion: kustomize.config.k8s.io/v1beta1, kind: Kustomization}")
    assert "kubectl kustomize" in run([], "k8s", code=1)


def test_two_environments_keep_their_own_passwords_in_one_ignored_file(run):
    subprocess.run(["git", "init", "-q"], check=True)
    names = {}
    for value in ("staging'$x\n#", "production", "staging'$x\n#"):
        config = yaml.safe_load(run([deployment(env=variables(PASSWORD=value))], "--env-file", "passwords"))
        name = config["config"]["eventstack:stacks"]["shop"]["modules"]["web"]["env"]["PASSWORD"]["env"]
        assert names.setdefault(value, name) == name
    for value, name in names.items():
        assert subprocess.check_output(["sh", "-c", f'. ./passwords; printf %s "${name}"'], text=True) == value
    assert Path(".gitignore").read_text() == "/passwords\n"


def test_output_takes_the_bulk_and_no_secret(run):
    pages = {"index.html": "é\r\n{stack}" * 30_000, ".htaccess": "x" * 600, "short": "1"}
    large = "password: hush\n" + "a: b\n" * 30_000
    sources = [{"configMapRef": {"name": name}} for name in ("pages", "large")]
    objects = [
        deployment(envFrom=sources),
        manifest("ConfigMap", "pages", data=pages),
        manifest("ConfigMap", "large", data={"app.yaml": large}),
        manifest("ConfigMap", "dashboards", data={"y": "n"}),
        manifest("Secret", "keys", stringData={"key": "hush"}, data={"store": base64.b64encode(b"\xff\0").decode()}),
    ]
    arguments = ("--output", "prod", "--env-file", "secrets.env")
    text = run(objects, *arguments)
    checked = check_text(text)
    data = {each["metadata"]["name"]: each.get("data") for each in checked.plan.manifests}
    assert (checked.errors, data["pages"], data["dashboards"], len(text) < 2000) == ([], pages, {"y": "n"}, True)
    assert not any("hush" in each.read_text() for each in Path("prod").rglob("*") if each.is_file())
    assert {each.read_bytes() for each in Path("secrets.env.d").iterdir()} == {large.encode(), b"\xff\0"}
    assert run(objects, *arguments) == text
    assert "starts a placeholder" in run(objects, "--output", "{stack}", code=1)
    assert "Give each environment its own `--output`" in run(objects[:-1], *arguments, code=1)


def test_a_config_that_pulumi_could_not_pass_on_is_included(run):
    text = run([deployment(args=["x" * 140_000])], "--output", "prod")
    assert yaml.safe_load(text) == {"config": {"eventstack:include": ["prod/shop/stack.yaml"]}}
    assert [each["kind"] for each in check_text(text).plan.manifests] == ["Namespace", "Deployment"]
