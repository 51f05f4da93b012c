import pytest
import yaml

from eventstack.program.offline import check_text
from tests.examples.example import EXAMPLES, example_project, read
from tests.stack.live import changed
from tests.support.volumes import volume

FOLDER = EXAMPLES / "dapr-shop"


@pytest.fixture
def dapr_crds(cluster, shared_data):
    crds = [each for each in yaml.safe_load_all((shared_data / "crds/dapr.yaml").read_text()) if each]
    for each in crds:
        each["spec"].pop("conversion", None)  # it names a webhook, which does not run here
    names = [f"crd/{each['metadata']['name']}" for each in cluster.apply(*crds)]
    cluster.kubectl("wait", "--for=condition=established", *names)
    yield
    cluster.kubectl("delete", *names)


def test_it_needs_no_escape_hatch_and_gets_no_warning(monkeypatch):
    monkeypatch.setenv("GIT_SHA", "1a2b3c4d")
    checked = check_text((FOLDER / "Pulumi.dev.yaml").read_text(), folder=FOLDER)
    assert [str(each) for each in checked.findings if each.severity != "assumed"] == []
    spec = checked.plan.stacks["shop-dev"].stack.spec
    assert not (spec.objects or spec.patches or any(module.objects for module in spec.modules.values()))


@pytest.mark.usefixtures("dapr_crds")
def test_daprs_own_schemas_accept_it_and_a_changed_component_restarts_its_app(project, cluster, nats_url, unique):
    config, name = read("dapr-shop", "Pulumi.dev.yaml")["config"], unique("dev")
    dapr = config["eventstack:stacks"]["shop-{environment}"]["dapr"]
    # The keys that the example has no use for.
    dapr["components"]["carts"] |= {"initTimeout": "10s", "ignoreErrors": False}
    dapr["subscriptions"]["paid"] |= {
        "rules": [{"match": 'event.type == "refund"', "path": "/refunds"}],
        "deadLetterTopic": "{stack}-dead",
        "bulkSubscribe": {"maxMessagesCount": 10, "maxAwaitDurationMs": 100},
        "metadata": {"rawPayload": "false"},
    }
    config["eventstack:stacks"]["shop-{environment}"]["streams"]["{stack}-dead"] = {}
    config["eventstack:stacks"]["shop-{environment}"]["modules"]["cache"]["storage"]["data"]["storageClassName"] = name
    cluster.apply(volume(name))
    env = {"GIT_SHA": "1a2b3c4d", "NATS_URL": nats_url, "POSTGRES_PASSWORD": "hunter2hunter2"}
    files = {"gateway/default.conf": (FOLDER / "gateway/default.conf").read_text()}
    shop = example_project(project, "dapr-shop", config, stack=name, env=env, files=files)
    shop.up()
    assert "hunter2" not in shop.state_text()
    for each in cluster.items("components,subscriptions,configurations", f"shop-{name}"):
        planned = next(
            one
            for one in shop.resources()
            if one["type"].endswith(each["kind"]) and one["urn"].endswith(f"/{each['metadata']['name']}")
        )
        assert planned["inputs"]["spec"].items() <= each["spec"].items()  # the server drops what its schema lacks

    shop.config["eventstack:stacks"]["shop-{environment}"]["dapr"]["components"]["carts"]["metadata"]["redisDB"] = 2
    assert changed(shop.preview()) == {"update Component carts", "update Deployment baskets"}
