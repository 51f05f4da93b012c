import json

import pytest

from sandbox.emqx import EmqxStandIn


@pytest.fixture
def set_up(project, cluster, start_nats, request):
    """Gives an empty project for an environment of environments.py, among all that it expects to find."""
    with EmqxStandIn() as emqx:

        def create(environment):
            for namespace in environment.get("namespaces", ()):
                cluster.create_namespace(namespace)
            for manifest in environment.get("objects", ()):
                cluster.apply(manifest)
            emqx.serve_listeners(environment.get("listeners", {}))
            given = environment.get("files", {})
            files = {path: each if isinstance(each, str) else json.dumps(each) for path, each in given.items()}
            env = {"NATS_URL": start_nats().url, "EMQX_API_URL": emqx.url}
            if "kafka" in environment:
                env["KAFKA_URL"] = request.getfixturevalue("kafka_server").url
            created = project(environment["config"], files=files, env=env)
            for name, text in environment.get("secrets", {}).items():
                created.set_secret(name, text)
            return created

        yield create
