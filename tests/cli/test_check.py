"""`eventstack check`, and how the offline commands find and read an environment."""

import json
import shlex
import subprocess
import sys

import pytest

from eventstack.cli.main import build_parser
from eventstack.model.documents import read_documents
from eventstack.model.problems import Findings
from eventstack.program.offline import check_text
from eventstack.program.project import find_project, only_mapping, read_config
from sandbox import REPOSITORY

PROJECT = "name: platform\nruntime: python\n"
SHOP = """\
config:
  eventstack:stacks:
    shop:
      modules:
        orders: {image: orders, version: v1.0.0}
"""
COMMANDS = ("init", "check", "render", "graph", "review", "import", "schema")


def test_each_mistake_has_the_file_and_line_where_it_was_written(eventstack, write):
    write(
        "Pulumi.yaml",
        """
        name: platform
        config:
          eventstack:defaults:
            value:
              debug: true
              hots: example.com
        """,
    )
    write(
        "Pulumi.prod.yaml",
        """
        config:
          eventstack:stacks:
            shop:
              modules:
                orders:
                  image: orders
                  version: 1.10
          eventstack:brokres: {}
        """,
    )
    code, out, err = eventstack("check")
    assert (code, out) == (1, "")
    assert [line.split(": ")[:3] for line in err.splitlines()[:-1]] == [
        ["Pulumi.prod.yaml:7", "error", "eventstack:stacks.shop.modules.orders.version"],
        ["Pulumi.prod.yaml:8", "error", "eventstack:brokres"],
        ["Pulumi.yaml:6", "error", "eventstack:defaults.hots"],
    ]
    assert err.endswith("prod: 3 mistakes\n")


def test_a_bare_check_covers_every_environment_from_any_folder_of_the_project(eventstack, write, monkeypatch):
    write("Pulumi.yaml", PROJECT + "stackConfigDir: environments\n")
    write("environments/Pulumi.a.yaml", "config: [")
    write("environments/Pulumi.b.yaml", SHOP + "  eventstack:dapr: {manifests: [k8s]}\n")
    workload = "kind: Namespace\napiVersion: v1\nmetadata: {name: shop}\n"
    monkeypatch.chdir(write("k8s/namespace.yaml", workload).parent)
    code, out, err = eventstack("check")
    assert code == 1
    assert out.startswith("b: valid; 1 stack, 1 module")
    assert "Pulumi.a.yaml:2: not valid YAML" in err
    assert eventstack("check", "--stack", "organization/platform/b").code == 0
    assert "several environments: a, b" in eventstack("render").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--stack", "prdo"), "has no Pulumi.prdo.yaml. Did you mean `prod`?"),
        (("--config", "absent.yaml"), "cannot read absent.yaml"),
        (("--config", "."), "cannot read"),
        (("--catalog", "absent:CATALOG"), "cannot load the catalog absent:CATALOG"),
        (("--catalog", "json:loads"), "is not a Catalog"),
    ],
)
def test_a_wrong_argument_is_explained(eventstack, write, arguments, message):
    write("Pulumi.yaml", PROJECT)
    write("Pulumi.prod.yaml", SHOP)
    code, _, err = eventstack("check", *arguments)
    assert code == 1
    assert message in err


def test_without_a_project_only_a_named_file_is_checked(eventstack, write):
    write("Pulumi.pr.yaml", SHOP.replace("shop:", "shop-{environment}:"))
    assert "there is no Pulumi.yaml" in eventstack("check").err
    assert "name: shop-pr\n" in eventstack("render", "--config", "Pulumi.pr.yaml").out
    assert "name: shop-pr-7\n" in eventstack("render", "--config", "Pulumi.pr.yaml", "--stack", "pr-7").out


def test_a_projects_own_catalog(eventstack, write):
    write("Pulumi.yaml", PROJECT)
    write("Pulumi.dev.yaml", "config: {eventstack:stacks: {a: {modules: {web: {from: house, version: v1.0.0}}}}}")
    write(
        "house_catalog.py",
        """
        from eventstack import Catalog, ModuleDefinition
        HOUSE = Catalog("house", {"web": ModuleDefinition({"v0.0.0": lambda context: {"image": "house/web"}})})
        """,
    )
    assert eventstack("check").code == 1
    assert "image: house/web:v1.0.0" in eventstack("render", "--catalog", "house_catalog:HOUSE").out


def test_a_reference_to_a_secret_that_the_config_lacks_is_refused():
    text = """\
config:
  eventstack:secrets:
    db-password: {secure: "v1:abc"}
  eventstack:defaults:
    workloads:
      env:
        A: {config: db-pasword}
        B: {config: db-password}
  eventstack:stacks:
    shop: {modules: {orders: {image: orders, version: v1.0.0}}}
"""
    [error] = check_text(text).errors
    assert error.line == 7
    assert "has no text named `db-pasword`. Did you mean `db-password`?" in str(error)
    assert not check_text(text + "environment: [shared]\n").errors


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SHOP.replace("config:", "confg:"), ":1: error: confg: Pulumi ignores this key. Did you mean `config`?"),
        (SHOP + "eventstack:brokers: {}\n", ":6: error: eventstack:brokers: Pulumi ignores a key outside `config`"),
        (SHOP.replace("eventstack:stacks", "evenstack:stacks"), "Did you mean `eventstack:stacks`?"),
        (SHOP.replace("eventstack:stacks", "stacks"), "Did you mean `eventstack:stacks`?"),
        (SHOP + "---\n" + SHOP, ":7: Pulumi reads only a file's first document"),
        ("---\n---\n" + SHOP, ":3: Pulumi reads only a file's first document, and that one is empty"),
        ("- a\n", ":1: expected a mapping"),
        ("config: text\n", ":1: expected a mapping"),
        (SHOP + "      host: {secure: abc}\n", ":6: error: eventstack:stacks.shop.host: an encrypted value here"),
        (SHOP + "      namespaceLabels: {a: 2026-01-02}\n", ":6: error: eventstack:stacks.shop.namespaceLabels.a"),
        ("config: " + "[" * 100 + "]" * 100, "nested deeper than the limit"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)), "aliases expanded"),
        ("#" * 17_000_000, "larger than the limit"),
        (json.dumps({"config": {"eventstack:stacks": {f"s{n}": {} for n in range(1001)}}}), "1000"),
        (json.dumps({"config": {"eventstack:stacks": {"a": {"modules": {f"m{n}": {} for n in range(501)}}}}}), "500"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_that_would_not_deploy_as_meant_is_refused(eventstack, write, text, message):
    write("Pulumi.yaml", PROJECT)
    write("Pulumi.dev.yaml", text)
    code, out, err = eventstack("check")
    assert (code, out) == (1, "")
    assert message in err


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n{text}...\n---\n".encode(),
        lambda text: ("x-image: &image {image: orders}\n" + text.replace("image: orders", "<<: *image")).encode(),
    ],
    ids=["crlf", "bom", "utf-16", "markers", "anchors"],
)
def test_a_file_as_people_save_it_renders_like_a_clean_one(eventstack, write, save):
    file = write("Pulumi.dev.yaml", SHOP)
    clean = eventstack("render", "--config", file)
    file.write_bytes(save(SHOP))
    assert eventstack("render", "--config", file) == clean
    assert "kind: Deployment" in clean.out


def test_the_config_is_what_the_pulumi_cli_hands_the_program(project):
    program = """
        import json, pulumi
        config = pulumi.runtime.config.get_config_env()
        pulumi.export("config", {key: json.loads(text) if text[0] in "{[" else text for key, text in config.items()})
    """
    stack = project(program=program, cluster=False)
    project_file, stack_file = (stack.directory / name for name in ("Pulumi.yaml", "Pulumi.test.yaml"))
    project_file.write_text(
        project_file.read_text()
        + """\
config:
  eventstack:replaced: {value: {a: 1, b: 2}}
  eventstack:kept: {value: {a: [1, {b: null}]}}
  eventstack:short: [a, b]
  bare: {type: array, items: {type: string}, default: [c]}
"""
    )
    stack_file.write_text(
        stack_file.read_text().replace(
            "config: {}\n",
            """\
config:
  eventstack:replaced: {a: 3}
  own: '{"as": "text"}'
  eventstack:config:old: {a: b}
  eventstack:values:
    plain: [1.10, 2.0, 0755, 0x1f, 1_000, 1e3, 089, yes, off, ~, 1:30, True, "007"]
    base: &base {a: 1}
    merged: {<<: *base, b: 2}
    2: a
    true: b
""",
        )
    )
    stack.up()
    document = only_mapping(read_documents(stack_file))
    values = read_config(find_project(stack.directory), document, "", Findings()).values
    assert values == stack.outputs()["config"]
    assert values["eventstack:replaced"] == {"a": 3}


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (SHOP.replace("      modules", "\tmodules"), "4: not valid YAML: the line is indented with a tab"),
        (f"encryptionsalt:\xa0v1\n{SHOP}", "1: not valid YAML: the line has a no-break space"),
        (f"{SHOP}      debug:\xa0true\n      host: a\n", "6: not valid YAML: the line has a no-break space"),
        (f"```yaml\n{SHOP}```\n", "1: not valid YAML: the line is a Markdown code fence"),
        (f"{SHOP}  - a\n", "6: not valid YAML: did not find expected key"),
    ],
)
def test_a_pasted_file_that_is_not_yaml_is_told_why(eventstack, folder, text, error):
    (folder / "Pulumi.dev.yaml").write_text(text, encoding="utf-8")
    code, _, err = eventstack("check", "--config", "Pulumi.dev.yaml")
    assert (code, err.startswith(f"error: Pulumi.dev.yaml:{error}")) == (1, True), err


def test_the_offline_commands_import_neither_pulumi_nor_a_client():
    script = (
        "import sys; from eventstack.cli.main import main\n"
        "assert [main([name, '--stack', 'dev']) for name in ('check', 'render', 'graph')] == [0, 0, 0]\n"
        "print('imported:', sorted(sys.modules.keys() & {'pulumi', 'kubernetes', 'nats', 'httpx', 'grpc'}))"
    )
    ended = subprocess.run([sys.executable, "-c", script], cwd=REPOSITORY, capture_output=True, text=True, check=True)
    assert ended.stdout.endswith("imported: []\n")


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_has_an_example_that_parses(eventstack, command):
    code, out, _ = eventstack(command, "--help")
    example = next(line for line in out.partition("examples:")[2].splitlines() if line.startswith("  eventstack "))
    words = shlex.split(example.split(" > ")[0].split(" && ")[0])
    assert code == 0
    assert words[1] == command
    assert build_parser().parse_args(words[1:]).run


def test_a_usage_error_is_not_taken_for_a_change(eventstack):
    assert eventstack("review", "--stak", "prod").code == 1
