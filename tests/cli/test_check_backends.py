"""`eventstack check` on what Pulumi does to the config on its way to the program."""

import re

import pytest

from eventstack.program.lint import MAX_CONFIG_BYTES

IMPORTING = """\
environment: [platform/databases]
config:
  eventstack:stacks:
    shop:
      modules:
        orders: {image: orders, version: v1.0.0, database: {}}
"""


@pytest.mark.parametrize(
    "text",
    [IMPORTING, IMPORTING + "      postgres: {password: {config: db}}\n", IMPORTING.replace("image: orders, ", "")],
)
def test_what_esc_may_supply_fails_no_check_but_nothing_is_rendered_without_it(eventstack, write, text):
    write("Pulumi.yaml", "name: platform")
    write("Pulumi.prod.yaml", text)
    code, out, err = eventstack("check")
    assert (code, out.startswith("prod: depends on Pulumi ESC"), ": undecided: " in err) == (0, True, True)
    assert eventstack("render")[:2] == (1, "")
    write("Pulumi.prod.yaml", text.partition("\n")[2])
    assert eventstack("check").code == 1


@pytest.mark.parametrize("mistake", ["      hots: shop.example.com", "      debug: [1]", "eventstack:brokers: {}"])
def test_what_esc_cannot_mend_is_still_a_mistake(eventstack, write, mistake):
    write("Pulumi.yaml", "name: platform")
    write("Pulumi.prod.yaml", f"{IMPORTING}{mistake}\n")
    code, _, err = eventstack("check")
    assert (code, "Pulumi.prod.yaml:7: error: " in err, err.endswith("prod: 1 mistake\n")) == (1, True, True)


def test_it_refuses_the_config_from_the_very_byte_at_which_pulumi_cannot_start(project, eventstack):
    deployment = project({"defaults": {"debug": True, "host": 'é "<&>"\n'}}, cluster=False, program="")
    deployment.set_secret("token", "a secret")

    def check(length):
        deployment.config["mine:text"] = "x" * length
        deployment.save_config()
        return eventstack("check", "--config", deployment.directory / "Pulumi.test.yaml")

    excess = int(re.search(r"takes ([\d,]+) bytes", check(MAX_CONFIG_BYTES).err)[1].replace(",", "")) - MAX_CONFIG_BYTES
    code, _, err = check(MAX_CONFIG_BYTES - excess)
    assert (code, "warning: mine:text: the config takes 131,072 bytes" in err) == (0, True)
    deployment.preview()
    assert check(MAX_CONFIG_BYTES - excess + 1).code == 1
    assert "argument list too long" in deployment.preview(check=False).text
