import json

import pytest

from sandbox.emqx import EmqxStandIn


@pytest.fixture
def set_up(project, cluster, start_nats):
    """Gives an empty project for an environment of environments.py, among all that it expects to find."""
    with EmqxStandIn() as emqx:

        def create(environment):
            for namespace in environment.get("namespaces", ()):
                cluster.create_namespace(namespace)
            for manifest in environment.get("objects", ()):
                cluster.apply(manifest)
            emqx.serve_listeners(environment.get("listeners", {}))
            files = {path: json.dumps(content) for path, content in environment.get("files", {}).items()}
            env = {"NATS_URL": start_nats().url, "EMQX_API_URL": emqx.url}
            created = project(environment["config"], files=files, env=env)
            for name, text in environment.get("secrets", {}).items():
                created.set_secret(name, text)
            return created

        yield create
