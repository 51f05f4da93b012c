"""The keys of an everyday application, through the real CLI and API server."""

from tests.stack.live import changed, secret, secret_data
from tests.stack.planning import module
from tests.stack.test_traffic import PATHS

FIRST = "1a2b3c4d"


def test_an_application_is_deployed_at_the_commit_and_follows_its_files_and_secrets(project, cluster, namespace):
    cluster.apply(secret("partner", KEY="one"), namespace=namespace)
    url = {"concat": ["redis://:", {"secret": "web-cache", "key": "password"}, "@cache"]}
    web = module(
        version={"env": "GIT_SHA"},
        http={"servicePort": 80, "paths": PATHS},
        serviceAccountName="web",
        configs={"site": {"mount": True, "files": ["site"]}},
        secrets={"cache": {"data": {"password": {"generate": "password"}, "url": url}}},
        sidecars={"proxy": {"envFrom": [{"secret": "web-cache"}], "ports": {"sql": {"port": 5432}}, "startup": "tcp"}},
    )
    stack = {
        "host": "example.com",
        "serviceAccounts": {"web": {"rules": [{"resources": ["configmaps"], "verbs": ["list"]}]}},
        "modules": {"web": web, "mail": module(http=False, envFrom=[{"secret": "partner"}], args=["{stack}"])},
    }
    deployment = project({"stacks": {namespace: stack}}, files={"site/index.html": "one\r\n"}, cold=True)
    refused = deployment.preview(check=False)
    assert "modules.web.version: the environment variable GIT_SHA is not set" in refused.text
    assert "Traceback" not in refused.text

    deployment.env["GIT_SHA"] = FIRST
    assert "`{stack}` is not filled in here" in deployment.up().text
    [container] = cluster.get("deployment", "web", namespace)["spec"]["template"]["spec"]["containers"]
    assert container["image"].endswith(f":{FIRST}")
    values = secret_data(cluster, "web-cache", namespace)
    assert values["url"] == f"redis://:{values['password']}@cache"
    assert values["password"] not in deployment.state_text()
    assert cluster.as_service_account("web", namespace).get(
        "configmaps", "--field-selector=metadata.name=web-site", namespace
    )
    assert not deployment.preview().changes

    deployment.write("site/index.html", "two")
    cluster.apply(secret("partner", KEY="two"), namespace=namespace)
    deployment.config["stacks"][namespace]["modules"]["web"] |= {"serviceType": "LoadBalancer", "strategy": "Recreate"}
    address = cluster.get("service", "web", namespace)["spec"]["clusterIP"]
    updated = {each for each in changed(deployment.up(preview=True)) if "ConfigMap" not in each}
    assert updated == {"update Deployment web", "update Deployment mail", "update Service web"}
    assert cluster.get("service", "web", namespace)["spec"]["clusterIP"] == address
