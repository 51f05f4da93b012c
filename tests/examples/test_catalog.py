"""examples/catalog, and the page that explains it."""

import pytest
import yaml

from sandbox import REPOSITORY
from tests.examples.example import EXAMPLES, example_project, read
from tests.support.pages import code_blocks, commands, is_shown_by

FOLDER = EXAMPLES / "catalog"
BLOCKS = code_blocks(REPOSITORY / "docs" / "catalogs.md")


@pytest.fixture
def helpdesk(project, start_nats):
    config = read("catalog", "Pulumi.dev.yaml")["config"]
    files = {"helpdesk.py": (FOLDER / "helpdesk.py").read_text()}
    return example_project(
        project, "catalog", config, stack="dev", files=files, cold=True, env={"NATS_URL": start_nats().url}
    )


def test_the_page_quotes_the_example():
    files = [(FOLDER / name).read_text() for name in ("helpdesk.py", "__main__.py", "Pulumi.dev.yaml")]
    quoted = [block for block in BLOCKS if block.language != "console"]
    assert quoted
    assert [block.line for block in quoted if not any(block.text in file for file in files)] == []


def test_each_tenant_gets_its_release_and_a_bad_option_is_refused(helpdesk, unique):
    [[(command, shown)]] = [commands(block.text) for block in BLOCKS if block.language == "console"]
    assert is_shown_by(helpdesk.run("sh", "-c", f"{command} 2>&1").text, shown)

    stacks = helpdesk.config["eventstack:stacks"]
    acme, globex = unique("acme"), unique("globex")
    stacks[acme], stacks[globex] = stacks.pop("acme"), stacks.pop("globex")
    rendered = helpdesk.run("sh", "-c", "eventstack render --catalog helpdesk:CATALOG 2>/dev/null").text
    containers = {
        (each["metadata"]["namespace"], each["metadata"]["name"]): each["spec"]["template"]["spec"]["containers"][0]
        for each in yaml.safe_load_all(rendered)
        if each["kind"] == "Deployment"
    }
    assert {key: container["image"].rpartition(":")[2] for key, container in containers.items()} == {
        (acme, "tickets"): "v1.8.0",
        (acme, "mail"): "v1.2.0",
        (globex, "tickets"): "v2.1.0",
        (globex, "tickets-reminders"): "v2.1.0",
        (globex, "mail"): "v1.3.0",
        (globex, "billing"): "v1.0.0",
    }
    assert {"name": "TOPICS", "value": f"{globex}.billing {globex}.tickets"} in containers[globex, "mail"]["env"]
    assert {"name": "PAGE_SIZE", "value": "50"} in containers[globex, "tickets"]["env"]

    assert f"{globex}/tickets-reminders create" in helpdesk.preview().text
    stacks[globex]["modules"]["tickets"]["options"]["pageSize"] = 501
    refused = helpdesk.run("eventstack", "check", "--catalog", "helpdesk:CATALOG", check=False)
    assert "tickets.options.pageSize: tickets serves at most 500 a page. Use 500 or less." in refused.text
