"""Config in further files, which the program reads itself."""

import json

import pytest
import yaml

from eventstack.model.problems import EventstackError
from eventstack.program.offline import check_text

WEB = "{image: registry.example.com/web:v1.0.0}"
ACME = f"eventstack:stacks:\n  acme:\n    modules:\n      web: {WEB}\n"


@pytest.fixture
def check(tmp_path):
    def check(files, own="", include="[stacks/*.yaml]"):
        for name, text in files.items():
            (path := tmp_path / "stacks" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
        return check_text(f"config:\n  eventstack:include: {include}\n  {own}\n", folder=tmp_path)

    return check


def images(checked):
    assert checked.findings == []
    deployments = (each for each in checked.plan.manifests if each["kind"] == "Deployment")
    return {
        f"{each['metadata']['namespace']}/{each['metadata']['name']}": container["image"].rpartition(":")[2]
        for each in deployments
        for container in each["spec"]["template"]["spec"]["containers"]
    }


def test_files_add_up_and_the_environments_own_file_wins(check):
    files = {
        "acme.yaml": ACME + f"      old: {WEB}\n",
        "more.yaml": ACME.replace("web:", "api:", 1),
        "globex.yaml": ACME.replace("acme", "globex"),
    }
    own = "eventstack:stacks: {acme: {modules: {web: {image: 'registry.example.com/web:v2.0.0'}, old: null}}}"
    assert images(check(files, own)) == {"acme/web": "v2.0.0", "acme/api": "v1.0.0", "globex/web": "v1.0.0"}


@pytest.mark.parametrize("include", ["stacks", "['stacks/**/*.yaml', stacks/dev/a.yaml]", "'stacks/{environment}/*'"])
def test_a_file_as_people_save_it_is_found_once_by_any_pattern(check, include):
    text = f"\ufeff---\n---\nx-web: &web {WEB}\n{ACME.replace(WEB, '*web')}---\n".replace("\n", "\r\n")
    assert images(check({"dev/a.yaml": text}, include=include)) == {"acme/web": "v1.0.0"}


def test_a_folder_gives_every_yaml_and_json_file_in_it(check):
    as_json = json.dumps(yaml.safe_load(ACME.replace("acme", "globex")))
    assert len(images(check({"a.YML": ACME, "more/b.json": as_json, "notes.txt": "-"}, include="stacks"))) == 2


def test_more_than_pulumi_can_pass_is_planned(check):
    stack = {"modules": {"web": {"image": "registry.example.com/web:v1.0.0", "env": {"TEXT": "word " * 20_000}}}}
    files = {f"{name}.yaml": json.dumps({"eventstack:stacks": {name: stack}}) for name in ("acme", "globex")}
    assert len(images(check(files))) == 2


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (ACME + "    replica: 2\n", 5, "unknown key"),
        (ACME + "      api:\n", 5, "this key has no value"),
        (ACME + "eventstack:defaults:\n  host: a b\n", 6, "is not a host"),
        (ACME + "    postgres: {password: {secure: v1:abc}}\n", 5, "an encrypted value here"),
    ],
)
def test_a_mistake_has_the_included_files_name_and_line(check, text, line, cause):
    checked = check({"a.yaml": "{}", "b.yaml": text}, "eventstack:stacks: {acme: {debug: true}}")
    [error] = checked.errors
    assert (error.file.endswith("stacks/b.yaml"), error.line, cause in error.problem.cause) == (True, line, True)
    assert str(checked.environment.with_source(error.problem)).startswith(f"stacks/b.yaml:{line}: eventstack:")


def test_a_mistake_in_the_environments_own_file_stays_there(check):
    [error] = check({"a.yaml": ACME}, "eventstack:stacks: {acme: {modules: {web: {image: 7}}}}").errors
    assert (error.file, error.line) == ("Pulumi.dev.yaml", 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# all gone\n", "stacks/b.yaml: the file is empty"),
        (ACME, "stacks/b.yaml:4: eventstack:stacks.acme.modules.web.image: stacks/a.yaml:4 sets this too"),
        ("config:\n  eventstack:stacks: {}\n", "stacks/b.yaml:1: config: an included file has its `eventstack:` keys"),
        ("\nstacks: {}\n", "stacks/b.yaml:2: stacks: unknown key"),
        ("eventstack:allowLoss: [orders]\n", "consent belongs to one environment"),
        ("eventstack:secrets: {db: x}\n", "Pulumi decrypts only its own files"),
        ("- a\n", "stacks/b.yaml:1: expected a mapping"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(check, text, message):
    with pytest.raises(EventstackError) as refusal:
        check({"a.yaml": ACME, "b.yaml": text})
    assert message in str(refusal.value)


def test_a_pattern_that_matches_nothing_is_an_error_and_not_an_empty_environment(check):
    [error] = check({"a.yml": ACME}).errors
    assert str(error).startswith("Pulumi.dev.yaml:2: error: eventstack:include[0]: no file matches `stacks/*.yaml`")


def test_a_warning_that_many_modules_share_is_given_once_and_lists_them(check):
    modules = {f"m{number:02}": {"image": "registry.example.com/web:latest"} for number in range(17)}
    [warning] = check({"a.yaml": json.dumps({"eventstack:stacks": {"acme": {"modules": modules}}})}).findings
    assert str(warning).endswith(f"This applies to 17 modules: {', '.join(modules)}.")
