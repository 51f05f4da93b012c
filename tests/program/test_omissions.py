"""Config that says less than it seems to, in `check` and in a bare `pulumi up`."""

import textwrap

import pytest

from eventstack.program.offline import check_target, check_text
from eventstack.program.project import find_targets

WEB = "image: web, version: v1.0.0"
SHOP = f"{{shop: {{modules: {{web: {{{WEB}}}}}}}}}"
AUDIT = """\
config:
  eventstack:brokers:
    main:
      url: nats://127.0.0.1:1
      streams:
        audit: {retention: interest, consumers: {archiver: }}
"""
SHARED = f"""\
config:
  eventstack:defaults:
    value:
      debug: true
      modules: {{web: {{{WEB}}}, mail: {{{WEB}}}}}
"""


def said(checked, severity):
    return [str(finding.problem) for finding in checked.findings if finding.severity == severity]


def check_stack(stack, defaults="{}"):
    return check_text(f"config:\n  eventstack:defaults: {defaults}\n  eventstack:stacks:\n    shop: {stack}\n")


@pytest.fixture
def check_files(tmp_path, monkeypatch):
    def check(own, shared=""):
        (tmp_path / "Pulumi.yaml").write_text(f"name: platform\nruntime: python\n{shared}")
        (tmp_path / "Pulumi.dev.yaml").write_text(textwrap.dedent(own))
        monkeypatch.chdir(tmp_path)
        return check_target(*find_targets(None, None))

    return check


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"config:\n  eventstack:\n    stacks: {SHOP}\n", "Write `eventstack:stacks` as one key"),
        (f"eventstack:\n  stacks: {SHOP}\n", "Pulumi ignores a key outside `config`"),
        (f"config:\n  EVENTSTACK:STACKS: {SHOP}\n", "letter case counts. Did you mean `eventstack:stacks`?"),
        (f"config:\n  eventstack:stacks: {{}}\n  Eventstack:stacks: {SHOP}\n", "letter case counts"),
        (f"config:\n  eventstack:Stacks: {SHOP}\n", "Did you mean `eventstack:stacks`?"),
        (f"config:\n  eventstack.stacks: {SHOP}\n", "Did you mean `eventstack:stacks`?"),
        (f"config:\n  Stacks: {SHOP}\n", "Did you mean `eventstack:stacks`?"),
        ("", "the file is empty"),
        ("---\n# to do\n---\n", "the file is empty"),
        ("config:\n", "the file is empty"),
        ("config:\n  eventstack:stacks:\n", "eventstack:stacks: this key has no value"),
        ("config:\n  eventstack:stacks:\n    shop:\n", "eventstack:stacks.shop: this key has no value"),
        (AUDIT, "eventstack:brokers.main.streams.audit.consumers.archiver: this key has no value"),
    ],
)
def test_what_would_deploy_less_is_an_error_also_beside_shared_defaults(check_files, text, cause):
    assert cause in " ".join(said(check_files(text, SHARED), "error"))


def test_an_environment_may_be_empty_on_purpose(check_files):
    assert not check_files("config:\n  eventstack:stacks: {}\n").findings
    for own, shared in (("encryptionsalt: v1:a\n", ""), ("", f"config:\n  eventstack:stacks: {{value: {SHOP}}}\n")):
        assert [finding.severity for finding in check_files(own, shared).findings] == ["warning"]


@pytest.mark.parametrize(
    ("stack", "place"),
    [
        ("{modules: {web: NULL}}", "modules.web"),
        ("{host: NULL}", "host"),
        ("{modules: {web: {WEB, database: NULL}}}", "modules.web.database"),
        ("{modules: {web: {WEB, services: NULL}}}", "modules.web.services"),
        ("{modules: {web: {WEB, env: {API_KEY: NULL}}}}", "modules.web.env.API_KEY"),
        ("{workloads: {labels: {a: b}}, modules: {web: {WEB, labels: {c: NULL}}}}", "modules.web.labels.c"),
    ],
)
def test_with_nothing_to_remove_a_bare_key_is_an_error_and_a_null_a_warning(stack, place):
    bare, null = (check_stack(stack.replace("WEB", WEB).replace("NULL", word)) for word in ("", "null"))
    assert [error.partition(",")[0] for error in said(bare, "error")] == [
        f"eventstack:stacks.shop.{place}: this key has no value"
    ]
    assert said(null, "error") == []
    assert said(null, "warning")[0].startswith(f"eventstack:stacks.shop.{place}: this `null` has nothing to remove")


@pytest.mark.parametrize(
    ("stack", "defaults"),
    [
        ("{modules: {web: }}", "{modules: {web: {WEB}}}"),
        ("{workloads: {nodeSelector: {pool: a}}, modules: {web: {WEB, nodeSelector: {pool: }}}}", "{}"),
        ("{deployments: {disruptionBudget: {}}}", "{modules: {web: {WEB, disruptionBudget: }}}"),
        ("{modules: {web: {WEB, labels: {a: b}, services: {worker: {labels: {a: }}}}}}", "{}"),
        ("{modules: {web: {WEB, env: {DEBUG: }, securityContext: {runAsUser: }}}}", "{}"),
        ("{modules: {gateway: {from: formance, version: v2.0.0, liveness: }}}", "{}"),
        ("{modules: {web: &web {WEB, replicas: 2}, mail: {<<: *web, replicas: }}}", "{}"),
        ("{objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a, creationTimestamp: }}]}", "{}"),
    ],
)
def test_a_bare_key_that_removes_something_passes_in_silence(stack, defaults):
    assert check_stack(stack.replace("WEB", WEB), defaults.replace("WEB", WEB)).findings == []


def test_a_bare_key_that_means_the_same_as_an_empty_one_is_only_a_warning():
    checked = check_text(f"config:\n  eventstack:allowLoss:\n  eventstack:stacks: {SHOP.replace(WEB, WEB + ', env: ')}")
    assert [finding.severity for finding in checked.findings] == ["warning", "warning"]


def test_a_key_whose_text_pulumi_changes_is_refused():
    checked = check_stack('{namespaceLabels: {1.10: a, 010: b, 2026-01-02: c, "1.20": d, 1.3: e, 7: f, on: g}}')
    assert [error.split(": ")[1] for error in said(checked, "error")] == [
        "Pulumi changes this key to `1.1`. Put it in quotes.",
        "Pulumi changes this key to `8`. Put it in quotes.",
        "Pulumi reads this key as a timestamp, and changes its text. Put it in quotes.",
    ]


def test_an_environment_extends_the_shared_defaults_and_is_told_when_it_hides_them(check_files):
    own = """\
        config:
          eventstack:defaults: {dev: true, modules: {mail: null, web: {version: v2.0.0}}}
          eventstack:stacks: {shop: {}}
        """
    assert "rename this key to `eventstack:environmentDefaults`" in " ".join(said(check_files(own, SHARED), "warning"))
    own = own.replace(":defaults", ":environmentDefaults")
    extended = check_files(own, SHARED)
    spec = extended.environment.stacks[0].spec
    assert (extended.findings, spec.debug, spec.dev) == ([], True, True)
    assert {name: (module.image, module.version) for name, module in spec.modules.items()} == {"web": ("web", "v2.0.0")}
    [error] = check_files(own.replace("dev:", "dve:"), SHARED).errors
    assert (error.file, error.line, error.problem.path) == (
        "Pulumi.dev.yaml",
        2,
        ("eventstack:environmentDefaults", "dve"),
    )


def test_a_bare_up_sees_the_same(project):
    deployment = project(name="platform", cluster=False)
    deployment.write("Pulumi.yaml", (deployment.directory / "Pulumi.yaml").read_text() + SHARED)
    salt = (deployment.directory / "Pulumi.test.yaml").read_text().replace("config: {}\n", "")
    mistakes = f"""\
  eventstack:
    stacks: {SHOP}
  Eventstack:emqx: {{}}
  eventstack:defaults: {{namespaceLabels: {{1.10: a}}, host: null}}
eventstack:dapr: {{}}
"""
    deployment.write("Pulumi.test.yaml", salt + AUDIT + mistakes)
    refused = deployment.up(check=False)
    for line in (
        "5 problems",
        "consumers.archiver: this key has no value",
        "Write `eventstack:stacks` as one key",
        "Eventstack:emqx: Eventstack does not read this key: letter case counts",
        "Pulumi changes this key to `1.1`",
        "eventstack:dapr: Pulumi ignores a key outside `config`",
        "eventstack:defaults: this takes the place of the defaults in Pulumi.yaml",
        "eventstack:defaults.host: this `null` has nothing to remove",
    ):
        assert line in refused.text
    assert (refused.code != 0, "Traceback" in refused.text) == (True, False)

    # The environment's own file says nothing about a run that was given another.
    deployment.write("other.yaml", salt + "config:\n  eventstack:stacks: {}\n  eventstack:dapr:\n")
    assert (
        "eventstack:dapr: this `null` has nothing to remove" in deployment.preview("--config-file", "other.yaml").text
    )


def test_an_up_that_was_given_no_config_removes_nothing(project, cluster, unique):
    name, deployment = unique("shop"), project()
    deployment.up()
    deployment.config = {"stacks": {name: {}}}
    deployment.up()
    file = deployment.directory / "Pulumi.test.yaml"
    file.write_text(f"---\n---\n{file.read_text()}")
    refused = deployment.up(check=False)
    assert (refused.code != 0, f"so this run would remove {name}" in refused.text) == (True, True)
    assert "deletionTimestamp" not in cluster.get("namespace", name)["metadata"]

    deployment.config = {"stacks": {}}
    deployment.up()
    assert cluster.get("namespace", name) is None
