"""The four components in a program of the user's own, through the real CLI."""

from tests.package.test_installed import CART

PROGRAM = """
    import pulumi
    from eventstack import BrokerComponent, DaprService, EmqxListener, KubernetesProvider, StackComponent

    config = pulumi.Config()
    parent = pulumi.ComponentResource("test:index:Platform", "platform")
    shared = pulumi.ResourceOptions(provider=KubernetesProvider(), parent=parent, protect=config.get_bool("protect"))
    url, api = config.require("nats"), {"url": config.require("emqx"), "username": "sandbox"}
    api["password"] = pulumi.Output.secret("sandbox")

    for name in config.require_object("names"):
        # One migration's manifest is plain, and the other's holds an Output.
        digest = {"digest": pulumi.Output.from_input("sha256:" + "a" * 64)} if name.startswith("late") else {}
        app = {"image": "example.com/app:v1.0.0", "database": {"migrate": {}}, "publishes": True, **digest}
        postgres = {"url": "postgresql://app@db.data.svc", "password": pulumi.Output.secret("secret")}
        stack = StackComponent(name, {"broker": {"url": url}, "postgres": postgres, "modules": {"app": app}}, shared)
        BrokerComponent(name, {"url": url, "streams": {f"readings-{name}": {"consumers": {"all": {}}}}}, shared)
        after = shared.merge(pulumi.ResourceOptions(depends_on=[stack]))
        EmqxListener(name, {"namespace": name, "selector": {"app": "emqx"}, "api": api}, after)
        DaprService(name, {"manifests": ["cart.yaml"], "defaultNamespace": name}, after)
"""


def test_two_of_each_component_deploy_under_a_parent_and_are_protected(project, cluster, unique, nats_url, emqx_url):
    names = plain, late = unique("plain"), unique("late")
    config = {"names": names, "nats": nats_url, "emqx": emqx_url, "protect": True}
    deployment = project(config, name="platform", program=PROGRAM, files={"cart.yaml": CART})

    shown = deployment.preview("--diff").text
    assert shown.count('restartPolicy     : "Never"') == 4, "each Job is printed as a tree"
    deployment.up()
    for name in names:
        assert set(cluster.names("services", name)) == {"app", "cart-dapr", name}
    for name, image in {plain: "example.com/app:v1.0.0", late: f"example.com/app:v1.0.0@sha256:{'a' * 64}"}.items():
        [migration] = cluster.items("jobs", name, "eventstack.dev/step=migrate")
        assert migration["spec"]["template"]["spec"]["containers"][0]["image"] == image
    children = [each for each in deployment.resources() if each["custom"] and "pulumi:providers:" not in each["type"]]
    assert len(children) > 30
    assert [each["urn"] for each in children if not (each.get("protect") and "Platform$" in each["urn"])] == []
    assert not deployment.preview().changes

    assert "protected" in deployment.destroy(check=False).text
    assert all(cluster.names("deployments", name) == ["app"] for name in names)
    deployment.config["protect"] = False
    deployment.up()
    deployment.destroy()
    assert [cluster.get("namespace", name) for name in names] == [None, None]
