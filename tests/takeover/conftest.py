import pytest
import yaml

from eventstack.clients.kubernetes.cluster import connect
from eventstack.clients.kubernetes.kubeconfig import ClusterSettings


@pytest.fixture(scope="session")
def api(cluster):
    return connect(ClusterSettings(str(cluster.kubeconfig)))


@pytest.fixture(scope="session")
def crds(cluster, shared_data):
    """Those of Formance's operator and of NACK."""
    texts = ((shared_data / "crds" / f"{name}.yaml").read_text() for name in ("formance", "nack"))
    made = cluster.apply(*(each for text in texts for each in yaml.load_all(text, yaml.CSafeLoader) if each))
    cluster.kubectl("wait", "--for=condition=Established", *(f"crd/{each['metadata']['name']}" for each in made))
