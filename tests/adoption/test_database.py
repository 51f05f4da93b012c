"""The Job that looks for an adopted module's database, on a real PostgreSQL."""

from dataclasses import replace

import pytest

from eventstack.adoption.stack import requiring_database
from tests.stack.managed_postgres import MAINTENANCE, PASSWORD, start_server
from tests.stack.planning import Planned, module


@pytest.fixture(scope="module")
def server(scope, tool):
    yield from start_server(scope, tool)


def test_a_missing_database_is_an_error_and_an_existing_one_is_used(server):
    url = f"postgresql://app@127.0.0.1:{server.port}?sslmode=require"
    postgres = {"url": url, "password": {"config": "db"}, "maintenanceDatabase": MAINTENANCE}
    planned = Planned({"postgres": postgres, "modules": {"orders": module(database={})}}, {"config db": PASSWORD})
    creating = planned.job("orders/create-database")
    looking = requiring_database(replace(planned.steps["orders/create-database"], inputs={"job": creating})).inputs[
        "job"
    ]

    assert 'the database "acme-orders" does not exist' in server.run(looking, planned.manifests).stderr
    assert [server.run(job, planned.manifests).returncode for job in (creating, looking)] == [0, 0]
