"""mem0 and the JavaScript client, unchanged, and the calls that other applications make."""

import os
import subprocess
import uuid
from pathlib import Path

import pytest
from qdrant_client import models as m
from test_frameworks import DIMENSION, TEXTS, dense

JS = Path(__file__).parent / "js"


def having(**values):
    return [
        m.FieldCondition(key=key.replace("__", "."), match=m.MatchValue(value=it))
        for key, it in values.items()
    ]


@pytest.mark.parametrize("script", ["client.test.js", "anythingllm.test.js"])
def test_javascript(start_server, script):
    if not (JS / "node_modules").is_dir():
        assert os.environ.get("CI") != "true", "CI needs Node.js"
        pytest.skip("scripts/tools installs the JavaScript client where there is npm")
    with start_server() as server:
        environment = {"PATH": os.environ["PATH"], "QDRANT_URL": server.url}
        command = ["node", "--test-reporter=tap", script]
        done = subprocess.run(command, cwd=JS, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "\n# fail 0\n" in done.stdout, done.stdout + done.stderr


def test_mem0(server, name, tmp_path, monkeypatch):
    for variable, value in {"MEM0_TELEMETRY": "False", "MEM0_DIR": str(tmp_path)}.items():
        monkeypatch.setenv(variable, value)
    from mem0 import Memory
    from mem0.embeddings.base import EmbeddingBase
    from mem0.utils.factory import EmbedderFactory, LlmFactory

    class Embedder(EmbeddingBase):
        def embed(self, text, memory_action=None):
            return dense(text)

    class Model:
        def generate_response(self, *_, **__):
            return '{"memory": [{"id": "0", "text": "green car"}]}'

    monkeypatch.setattr(EmbedderFactory, "create", lambda *_: Embedder())
    monkeypatch.setattr(LlmFactory, "create", lambda *_: Model())
    store = {
        "host": "127.0.0.1",
        "port": server.http_port,
        "collection_name": name,
        "embedding_model_dims": DIMENSION,
    }
    memory = Memory.from_config(
        {
            "vector_store": {"provider": "qdrant", "config": store},
            "history_db_path": str(tmp_path / "history"),
        }
    )

    def texts(reply):
        return [found["memory"] for found in reply["results"]]

    ann, bob = {"user_id": "ann"}, {"user_id": "bob"}
    ids = {
        text: memory.add(text, **ann, metadata=facts, infer=False)["results"][0]["id"]
        for text, facts in TEXTS.items()
    }
    assert texts(memory.add("I drive a green car.", **bob)) == ["green car"]
    assert texts(memory.search("car", filters=ann, top_k=1)) == ["red car"]
    assert texts(
        memory.search("apple", filters=ann | {"year": {"gte": 2022}, "kind": {"ne": "vehicle"}})
    ) == ["green apple pie"]
    memory.update(ids["red car"], "blue pie")
    memory.delete(ids["green apple pie"])
    assert texts(memory.search("pie", filters=ann, top_k=1)) == ["blue pie"]
    assert memory.get(ids["red car"])["metadata"] == TEXTS["red car"]
    memory.delete_all(**ann)
    assert [texts(memory.get_all(filters=who)) for who in (ann, bob)] == [[], ["green car"]]
    memory.reset()
    assert texts(memory.get_all(filters=bob)) == []


def test_dify(client, http, name):
    """One collection holds several knowledge bases. Dify's old client searches through the older route."""
    collection = f"Vector_index_{name}_Node"
    assert collection not in [it.name for it in client.get_collections().collections]
    graph = m.HnswConfigDiff(
        m=0, payload_m=16, ef_construct=100, full_scan_threshold=10_000, max_indexing_threads=0, on_disk=False
    )
    copies = {"replication_factor": 1, "write_consistency_factor": 1}
    vectors = m.VectorParams(size=DIMENSION, distance="Cosine")
    client.create_collection(collection, vectors, hnsw_config=graph, timeout=20, **copies)
    for key in ["group_id", "metadata.doc_id", "metadata.document_id"]:
        client.create_payload_index(collection, key, m.PayloadSchemaType.KEYWORD)
    words = m.TextIndexParams(
        type="text", tokenizer="multilingual", min_token_len=2, max_token_len=20, lowercase=True
    )
    client.create_payload_index(collection, "page_content", words)

    def segment(base, document, text):
        id = str(uuid.uuid4())
        payload = {
            "page_content": text,
            "metadata": {"doc_id": id, "document_id": document},
            "group_id": base,
        }
        return m.PointStruct(id=id, vector=dense(text), payload=payload)

    segments = [segment("ours", facts["kind"], text) for text, facts in TEXTS.items()]
    client.upsert(
        collection,
        [*segments, segment("ours", "note", "我们喜欢苹果 RED"), segment("theirs", "fruit", "red")],
    )
    ours = having(group_id="ours")

    def search(text, *documents):
        chosen = [m.FieldCondition(key="metadata.document_id", match=m.MatchAny(any=list(documents)))]
        body = {
            "vector": dense(text),
            "limit": 4,
            "with_payload": True,
            "with_vector": True,
            "score_threshold": 0.5,
        }
        body |= {
            "filter": m.Filter(must=ours + chosen).model_dump(exclude_unset=True),
            "offset": 0,
            "params": None,
        }
        hits = (
            http.post(f"/collections/{collection}/points/search", json=body)
            .raise_for_status()
            .json()["result"]
        )
        return [hit["payload"]["page_content"] for hit in hits]

    def keyword(word):
        matching = m.Filter(must=[*ours, m.FieldCondition(key="page_content", match=m.MatchText(text=word))])
        found, _ = client.scroll(collection, matching, limit=9, with_vectors=True)
        return {point.payload["page_content"] for point in found}

    assert search("red", "fruit", "dish") == ["red red apple", "red apple"]
    assert keyword("Red") == {"red apple", "red red apple", "red car", "我们喜欢苹果 RED"}
    assert keyword("苹果") == {"我们喜欢苹果 RED"}

    def delete(*must):
        client.delete(collection, m.FilterSelector(filter=m.Filter(must=list(must))))

    delete(m.FieldCondition(key="metadata.doc_id", match=m.MatchAny(any=[segments[0].id])))
    assert [len(client.retrieve(collection, [it.id])) for it in segments[:2]] == [0, 1]
    delete(*having(metadata__document_id="vehicle"))
    assert keyword("red") == {"red red apple", "我们喜欢苹果 RED"}
    delete(*ours)
    assert client.count(collection).count == 1
    # Dify deletes from collections that it never made, and passes over this status.
    assert http.post(f"/collections/{name}/points/delete", json={"filter": {}}).status_code == 404


def test_open_webui(client, name):
    """Its default mode keeps every file's chunks in one collection, with the file as the tenant."""
    collection, everything = f"{name}_files", 999_999_999
    assert not client.collection_exists(collection)
    vectors = m.VectorParams(size=DIMENSION, distance="Cosine", on_disk=False)
    client.create_collection(collection, vectors, hnsw_config=m.HnswConfigDiff(payload_m=16, m=0))
    for key, is_tenant in {"tenant_id": True, "metadata.hash": None, "metadata.file_id": None}.items():
        index = m.KeywordIndexParams(type="keyword", is_tenant=is_tenant, on_disk=False)
        client.create_payload_index(collection, key, index)
    for file in ["file-a", "file-b"]:
        chunks = [{"text": text, "metadata": {"id": text, "hash": file}, "tenant_id": file} for text in TEXTS]
        points = [m.PointStruct(id=str(uuid.uuid4()), vector=dense(it["text"]), payload=it) for it in chunks]
        # It does not wait, and reads at once.
        client.upload_points(collection, points)
    own = having(tenant_id="file-a")

    def texts(*more):
        found, _ = client.scroll(collection, m.Filter(must=[*own, *more]), limit=everything)
        return {point.payload["text"] for point in found}

    assert client.count(collection, m.Filter(must=own)).count == len(TEXTS)
    assert (texts(*having(metadata__hash="file-a")), texts(*having(metadata__hash="file-b"))) == (
        set(TEXTS),
        set(),
    )
    hits = client.query_points(
        collection, dense("red car"), query_filter=m.Filter(must=own), limit=everything
    ).points
    assert (len(hits), hits[0].payload["text"], hits[0].score) == (len(TEXTS), "red car", pytest.approx(1))

    def delete(must=(), should=()):
        client.delete(collection, m.FilterSelector(filter=m.Filter(must=[*own, *must], should=list(should))))

    delete(should=[having(metadata__id=id)[0] for id in ["red car", *map(str, range(200))]])
    delete(must=having(metadata__id="red apple"))
    assert texts() == set(TEXTS) - {"red car", "red apple"}
    delete()
    assert (texts(), client.count(collection).count) == (set(), len(TEXTS))
