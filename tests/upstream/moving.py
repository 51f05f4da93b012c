"""A user's steps from the real operator to Eventstack, and back."""

import shlex

import yaml

from tests.support import wait_until

TAKEN = "deployments,services,ingresses,configmaps,secrets"


def operator_kinds(cluster):
    return ",".join(cluster.kubectl("api-resources", "--api-group=formance.com", "--output=name").split())


def records(cluster, stack):
    """The operator's objects for one stack."""
    return sorted(
        f"{each['kind']}/{each['metadata']['name']}"
        for each in cluster.items(operator_kinds(cluster))
        if each["spec"].get("stack") == stack or (each["kind"], each["metadata"]["name"]) == ("Stack", stack)
    )


def imported(project, cluster, stack):
    environment = project()
    environment.write("operator.yaml", cluster.kubectl("get", operator_kinds(cluster), "--output=yaml"))
    printed = environment.run("eventstack", "import", "operator.yaml", "--env-file", "secrets.env")
    environment.config = yaml.safe_load(printed.stdout)["config"]
    environment.config["eventstack:stacks"][stack]["adopt"] = True
    words = shlex.split((environment.directory / "secrets.env").read_text(), comments=True)
    environment.env |= dict(word.split("=", 1) for word in words if word != "export")
    return environment


def takeover(environment, *words):
    return environment.run("eventstack", "takeover", *words, "--stack", environment.stack)


def identities(cluster, stack):
    """What a takeover must keep of each object: its uid, and a Service's address or a Deployment's replica count."""
    return {
        f"{each['kind']}/{each['metadata']['name']}": (
            each["metadata"]["uid"],
            *(each.get("spec", {}).get(key) for key in ("clusterIP", "replicas")),
        )
        for each in [cluster.get("namespace", stack), *cluster.items("deployments,services,ingresses", stack)]
    }


def operators_deployments(cluster, stack):
    return [each["metadata"]["name"] for each in cluster.items("deployments", stack) if _is_the_operators(each)]


def _is_the_operators(live):
    return any(each["apiVersion"].startswith("formance.com/") for each in live["metadata"].get("ownerReferences", ()))


def wait_until_settled(cluster, stack):
    """Until each Deployment has only its newest pods."""

    def settled():
        deployments = cluster.items("deployments", stack)
        pods = [pod for pod in cluster.items("pods", stack) if pod["metadata"]["ownerReferences"][0]["kind"] != "Job"]
        return len(pods) == sum(each["spec"]["replicas"] for each in deployments) and all(
            each["status"].get("observedGeneration") == each["metadata"]["generation"]
            and each["spec"]["replicas"] == each["status"].get("updatedReplicas") == each["status"].get("readyReplicas")
            for each in deployments
        )

    wait_until(settled, "the rollouts to end", 300)


def there_back_and_there_again(environment, cluster, stack):
    """Takeover, undo, takeover and finish. It yields the name of each once the pods have followed."""
    before, theirs = identities(cluster, stack), operators_deployments(cluster, stack)
    jobs = set(cluster.names("jobs", stack))

    def settled(step):
        wait_until_settled(cluster, stack)
        assert identities(cluster, stack).items() >= before.items(), step
        return step

    preview = environment.preview()
    assert "takes over" in preview.text
    assert operators_deployments(cluster, stack) == theirs
    environment.up()
    assert operators_deployments(cluster, stack) == []
    assert [name for name in set(cluster.names("jobs", stack)) - jobs if "migrat" in name] == []
    yield settled("takeover")

    takeover(environment, "undo", "--yes")
    wait_until(lambda: operators_deployments(cluster, stack) == theirs, "the operator to have its Deployments again")
    environment.destroy()
    yield settled("undo")

    takeover(environment, "retry")
    environment.up()
    assert operators_deployments(cluster, stack) == []
    assert "takeover" in "".join(environment.preview().warnings)
    yield settled("second takeover")

    takeover(environment, "finish", "--yes")
    assert records(cluster, stack) == []
    del environment.config["eventstack:stacks"][stack]["adopt"]
    environment.up()
    after = environment.preview()
    assert after.changes == []
    assert "takeover" not in after.text
    yield settled("finish")
