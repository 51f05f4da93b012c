"""Whose a database is, on a real PostgreSQL."""

import pytest

from eventstack.model.opaque import evaluate
from sandbox import SandboxError
from sandbox.real import images
from tests.stack.planning import Planned, effective_env, module

OURS, THEIRS = (f"Made by Eventstack for shop/{name}/StackComponent/acme" for name in ("it's $(ours)", "staging"))
RELEASED = "Made by Eventstack for the stack acme in the namespace acme"
MISSING, EPHEMERAL = None, " (ephemeral)"


def comments(postgres, name):
    return postgres.sql(
        f"SELECT '>' || coalesce(shobj_description(oid, 'pg_database'), '') FROM pg_database WHERE datname = '{name}'"
    )


def test_the_jobs_own_commands(cluster, postgres, unique):
    name = unique("Acme-orders")

    def run(which, comment, ephemeral=True, shared=False):
        """In the server's pod, which spares starting one. Gives what it said, and the comment afterwards."""
        if comment is MISSING:
            postgres.sql(f'DROP DATABASE IF EXISTS "{name}"')
        else:
            if not comments(postgres, name):
                postgres.sql(f'CREATE DATABASE "{name}"')
            postgres.sql(f'COMMENT ON DATABASE "{name}" IS $a${comment}$a$')
        orders = module(database={"name": name, "shared": shared})
        server = {"url": f"postgresql://{postgres.user}@127.0.0.1"}
        step = Planned({"ephemeral": ephemeral, "postgres": server, "modules": {"orders": orders}}).steps
        job = evaluate(step["orders/create-database"].inputs[which], lambda _: OURS.partition(" for ")[2])
        [container] = job["spec"]["template"]["spec"]["containers"]
        variables = [f"{key}={value}" for key, value in effective_env(container, []).items()]
        try:
            command = ["exec", "deployment/postgres", "--", "env", *variables, *container["args"]]
            cluster.kubectl(*command, namespace=postgres.namespace)
            refusal = ""
        except SandboxError as error:
            refusal = str(error).rpartition("ERROR:")[2]
        return refusal, [line[1:] for line in comments(postgres, name)]

    assert run("job", MISSING) == ("", [OURS + EPHEMERAL])
    assert run("job", OURS) == ("", [OURS + EPHEMERAL])
    assert run("job", OURS + EPHEMERAL, ephemeral=False) == ("", [OURS])
    for comment in ("", RELEASED, THEIRS, f"{OURS}-eu{EPHEMERAL}"):
        refusal, after = run("job", comment)
        assert (f'did not make the database "{name}"' in refusal, after) == (True, [comment])
        assert run("onDelete", comment) == ("", [comment])
    postgres.sql(refusal.partition("run: ")[2].splitlines()[0])
    assert comments(postgres, name) == [f">{OURS}{EPHEMERAL}"]
    assert run("job", RELEASED, ephemeral=False) == ("", [RELEASED])
    assert "which will drop it" in run("job", THEIRS + EPHEMERAL, ephemeral=False)[0]
    assert run("job", THEIRS + EPHEMERAL, shared=True) == ("", [THEIRS + EPHEMERAL])
    for comment in (OURS + EPHEMERAL, MISSING):
        assert run("onDelete", comment) == ("", [])


@pytest.fixture
def shop(project, postgres, unique):
    name = unique("shop")

    def deployment(environment, modules, **keys):
        server = {"url": postgres.url, "password": {"config": "db"}}
        made = project({"stacks": {name: {"postgres": server, "modules": modules, **keys}}}, stack=environment)
        made.set_secret("db", postgres.password)
        return made

    return name, deployment


def test_an_ephemeral_stack_neither_migrates_nor_drops_anothers_database(shop, cluster, postgres):
    name, deployment = shop
    image = {"image": f"{images.SHOP}:{images.SHOP_VERSIONS[0]}"}
    staging = deployment("staging", {"orders": image | {"database": {}, "services": {}}})
    staging.up()
    staging.destroy()  # the database stays, and the namespace is free, as on a second cluster
    postgres.sql(f"CREATE DATABASE {name}_production")

    modules = {
        "orders": image | {"database": {"migrate": {}}},
        "reports": image | {"database": {"name": f"{name}_production", "migrate": {}}},
        "own": image | {"database": {}, "services": {}},
    }
    request = deployment("pr-1", modules, ephemeral=True)
    refused = request.up("--continue-on-error", check=False)
    assert f"Its comment is: Made by Eventstack for eventstack/staging/StackComponent/{name}" in refused.text
    assert f"did not make the database {name}_production" in refused.text
    made = cluster.kubectl("get", "deployments,jobs", "--output=name", namespace=name).split()
    assert sorted(made) == [f"job.batch/{each}-create-database" for each in sorted(modules)]

    postgres.sql(f"COMMENT ON DATABASE \"{name}-own\" IS '{RELEASED.replace('acme', name)}'")
    assert f'the database "{name}-own" is kept' in request.destroy().text
    assert len(postgres.sql(f"SELECT datname FROM pg_database WHERE datname LIKE '{name}%'")) == 3
