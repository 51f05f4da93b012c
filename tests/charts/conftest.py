import os

import pytest


@pytest.fixture(autouse=True)
def _in_a_project_with_helm(tool, tmp_path, monkeypatch):
    """Helm's own settings and our downloads go to the test's folder."""
    monkeypatch.setenv("PATH", f"{tool('helm').parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("HELM_CONFIG_HOME", "HELM_CACHE_HOME", "DOCKER_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.chdir(tmp_path)
