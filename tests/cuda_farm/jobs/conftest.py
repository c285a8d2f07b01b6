import pytest


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty folder, which is the current one."""
    (folder := tmp_path.resolve() / "my projét").mkdir()
    monkeypatch.chdir(folder)
    return folder
