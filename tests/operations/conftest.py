import pytest
from file_commands import Collection
from running import serving


@pytest.fixture(scope="module")
def file_server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def docs(file_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Collection(file_server)
