import pytest

from eventstack.broker.kafka import readers
from tests.kafka_topics.support import KafkaDriver, Pods


@pytest.fixture
def name(unique):
    return unique("t")


@pytest.fixture
def group(unique):
    return unique("g")


@pytest.fixture
def driver(kafka_server, unique):
    return KafkaDriver(kafka_server.url, f"shop/{unique('env')}")


@pytest.fixture
def stack(kafka_server, unique):
    return KafkaDriver(kafka_server.url, f"shop/{unique('env')}", unique("s"))


@pytest.fixture
def pods(kafka_server, group, monkeypatch):
    """The handlers stop these in place of a module's workloads. test_deploy.py has them stop real ones."""
    running = Pods(kafka_server, group)
    monkeypatch.setattr(readers, "module_stopper", lambda: running.stop_module)
    monkeypatch.setattr(readers, "cluster_from", lambda _: None)
    yield running
    running.stop()
