import pytest


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENTSTACK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
