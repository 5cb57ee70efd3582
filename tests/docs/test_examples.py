"""Runs the examples of the README and the tutorial as they are written, but for the ports' numbers."""

import re
import shutil
import sys
import types

import glosses
import numpy as np
import pandas
import pytest
from running import ENVIRONMENT, ROOT, binary, empty_server, need, passes

# These build or install. The server that they would give is the one under test, and `scripts/check-deploy`
# runs the wheels.
SET_UP = {
    "cargo run --release -- serve\n",
    "scripts/test\n",
    "scripts/release && pip install dist/*.whl\n",
    "pip install ./clients/python sentence-transformers\n",
}


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Runs a page's blocks in order, and gives the number of lines of output that it has compared.

    What a block prints stands in its whole-line comments, or in a block of text after it.
    """
    need(shutil.which("curl"), "curl")
    (tmp_path / "truenear").symlink_to(binary())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ENVIRONMENT, "PATH", f"{tmp_path}:{ENVIRONMENT['PATH']}")

    def run(page):
        text = (ROOT / page).read_text()
        text = text.replace("localhost:6333", server.http).replace("127.0.0.1:6334", server.grpc)
        program, printed, compared = {}, "", 0
        for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S):
            shown = block.splitlines() if language == "text" else re.findall("^# (.*)", block, re.M)
            if language == "python":
                exec(block, program)
                printed = capsys.readouterr().out
            elif language != "text" and block not in SET_UP:
                curl = 'curl() { command curl --silent --fail --noproxy "*" "$@"; }\n'
                printed = passes("bash", "-e", "-c", curl + block)
            if shown:
                assert printed.splitlines()[-len(shown) :] == shown
            compared += len(shown)
        return compared

    (tmp_path / "server").mkdir()
    with empty_server(tmp_path / "server") as server:
        monkeypatch.setitem(ENVIRONMENT, "TRUENEAR_URL", server.url)
        yield run


def test_the_readme(follow):
    vectors = np.random.default_rng(0).standard_normal((20, 4), np.float32)
    pandas.DataFrame({"id": range(20), "embedding": list(vectors)}).to_parquet("embeddings.parquet")
    np.save("queries.npy", vectors[7:9])
    assert follow("README.md") == 2
    assert pandas.read_parquet("hits.parquet").query("rank == 1")["id"].tolist() == [7, 8]


class SentenceTransformer:
    """The same model through ONNX Runtime, which spares the tests gigabytes of PyTorch."""

    def __init__(self, name):
        assert name.partition("/")[2] == glosses.MODEL.partition("/")[2]

    def encode(self, texts):
        return glosses.embed([texts])[0] if isinstance(texts, str) else glosses.embed(texts)


def test_the_tutorial(follow, monkeypatch):
    try:
        glosses.embed(["download"])
    except OSError as error:
        need(False, f"The model {glosses.MODEL} ({error})")
    module = types.SimpleNamespace(SentenceTransformer=SentenceTransformer)
    monkeypatch.setitem(sys.modules, "sentence_transformers", module)
    assert follow("docs/tutorial.md") == 7
