import bucket
import pytest
from file_commands import Collection
from running import ROOT, need, serving


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The port of a real S3 server on loopback."""
    installed = ROOT / ".tools/minio/bin/minio"
    need(installed.exists(), "MinIO")
    with bucket.minio(installed, tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture(scope="module")
def file_server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def docs(file_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Collection(file_server)
