"""`truenear import`, `export` and `search`, with files that NumPy, pandas and Arrow write and read."""

import contextlib
import gzip
import json
import os
import pty
import re
import select
import signal
import socket
import subprocess
from http.client import HTTPConnection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from file_commands import VECTORS, Collection
from running import ENVIRONMENT, READER, run, serving, wait_for


def test_numpy_files_are_numbered_on_and_overwrite_nothing(docs):
    whole = np.arange(12).reshape(2, 6)
    np.save("a.npy", VECTORS)
    np.save("b.npy", np.asfortranarray(VECTORS.astype(">f8")))
    np.save("c.npy", whole.astype(np.float16))
    np.save("d.npy", whole[1].astype(np.uint8))
    np.savetxt("e.txt.gz", VECTORS)
    summary = docs.do("import", "a.npy", "b.npy", "--metric=l2")
    assert re.fullmatch(r"imported 80 points into .* \(new: 6-d l2 f32\) in .* s; ids 0 to 79\n", summary)
    docs.ask("PUT", "/points", {"points": [{"id": n, "vector": [1] * 6} for n in (2**63 + 5, "z")]})
    docs.do("import", "c.npy", "d.npy", "e.txt.gz")

    assert docs.column("id") == [*range(80), *range(2**63 + 5, 2**63 + 49), "z"]
    ones = np.ones((1, 6))
    expected = np.vstack([VECTORS, VECTORS, ones, whole, whole[1], VECTORS, ones])
    assert np.array_equal(docs.matrix(), expected)
    assert "exists as 6-d l2 f32" in docs.refuses("import", "a.npy", "--metric=dot")
    assert "point_exists" in docs.refuses("import", "a.npy", "--first-id=79")
    assert "read_only" in docs.refuses("import", "a.npy", key=READER)
    assert run(*docs.command("search", "a.npy", key=READER)).returncode == 0


@pytest.mark.parametrize("method", ["Upsert", "UpsertStream", "Scroll", "SearchBatch"])
def test_calls_on_the_http_port_need_a_key(file_server, method):
    with contextlib.closing(HTTPConnection(file_server.http)) as connection:
        headers = {"content-type": "application/grpc"}
        connection.request("POST", f"/truenear.v1.Truenear/{method}", bytes(5), headers)
        assert connection.getresponse().headers["grpc-status"] == "16"


FRAME_WRITERS = {
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.parquet.gzip": lambda frame, path: frame.set_index("ID").to_parquet(path, compression="gzip"),
    "a.csv": lambda frame, path: frame.to_csv(path),
    "a.csv.gz": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "a.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "list.csv": lambda frame, path: frame.assign(Embedding=frame.Embedding.map(list)).to_csv(path),
    "a.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("name", FRAME_WRITERS)
def test_a_data_frame_gives_the_same_points_however_it_is_saved(docs, name):
    ids, vectors = np.array([5, 2**53 + 1, 2**64 - 1], np.uint64), np.round(VECTORS[:3] * 64) / 64
    payloads = [
        {"zip": "01234", "text": 'a "b",\nc', "price": 1.5, "sold": True},
        {"zip": "56789", "text": "Zoë; 表", "price": None, "sold": False},
        {"zip": "00001", "text": "1984", "price": 3.0, "sold": True},
    ]
    FRAME_WRITERS[name](pd.DataFrame(payloads).assign(ID=ids, Embedding=list(vectors)), name)
    docs.do("import", name)
    assert (docs.column("id"), docs.column("payload")) == (ids.tolist(), payloads)
    assert np.array_equal(docs.matrix(), vectors)


def test_a_bad_row_is_named_and_the_advice_completes_the_import(docs):
    rows = [[1.0, 2.0], [3.0, 4.0], None, [5.0], [6.0, None], [], [float("nan"), 1.0], [7.0, 8.0]]
    pq.write_table(pa.table({"vector": rows, "n": range(8)}), "a.parquet")
    error = docs.refuses("import", "a.parquet")
    assert "a.parquet, row 3: the vector is null" in error and "2 points were written" in error
    flags = re.search(r"--skip-rows \d+ --first-id \d+", error)[0].split()
    assert "skipped 5 bad rows" in docs.do("import", "a.parquet", *flags, "--skip-bad")
    assert docs.points() == [{"id": n, "vector": rows[n], "payload": {"n": n}} for n in (0, 1, 7)]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_lists_beside_a_matrix_are_its_columns(docs, save):
    lists = {"ids": [f"é{n:02}" for n in range(40)], "n": np.arange(40, dtype=np.int16) - 1}
    save("a.npz", **lists, emb=np.asfortranarray(VECTORS), ok=VECTORS[:, 0] > 0, x=np.full(40, 0.1, "f4"))
    docs.do("import", "a.npz")
    assert docs.column("id") == lists["ids"] and np.array_equal(docs.matrix(), VECTORS)
    assert docs.column("payload")[0] == {"n": -1, "ok": bool(VECTORS[0, 0] > 0), "x": 0.1}

    save("b.npz", a=VECTORS, b=VECTORS, texts=np.array([None] * 40))
    assert "--vector-column (the matrices are `a`, `b`)" in docs.refuses("import", "b.npz")
    assert "pickled objects`; leave it out with --skip-column" in docs.refuses(
        "import", "b.npz", "--vector-column=b"
    )
    assert "40 points" in docs.do("import", "b.npz", "--vector-column=b", "--skip-column=texts")


def test_skipping_is_advised_only_where_it_would_help(docs, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"values": [1, 2]}\n' * 3)
    assert "--skip-bad" not in docs.refuses("import", "a.jsonl")
    docs.do("import", "a.jsonl", "--vector-column=values")
    np.save("a.npy", VECTORS)
    assert "--skip-bad" not in docs.refuses("import", "a.npy") + docs.refuses("search", "a.npy")
    (tmp_path / "a.jsonl").write_text("[1]\n[1, 2]\n")
    assert "add --skip-bad" in docs.refuses("import", "a.jsonl")
    assert "imported 1 point" in docs.do("import", "a.jsonl", "--skip-bad")


def test_ids_that_a_float_may_have_changed_are_refused(docs):
    for kind, large in [(np.float32, 2**24 + 1), (np.float64, 2**53 + 1)]:
        pd.DataFrame({"id": np.array([large], kind), "vector": [[1]]}).to_parquet("a.parquet")
        assert "may have lost digits" in docs.refuses("import", "a.parquet")


def test_nothing_is_created_from_a_file_with_no_good_row(docs):
    pd.DataFrame({"vector": [np.arange(2000.0)]}).to_csv("a.csv")
    assert "cut with `...`" in docs.refuses("import", "a.csv")
    assert "no row could be imported" in docs.refuses("import", "a.csv", "--skip-bad")
    assert "collection_not_found" in docs.refuses("export", "a.jsonl")


def test_writes_keep_their_order_when_the_server_has_room_for_only_one(tmp_path):
    text = "x" * 900_000
    rows = ({"id": n % 3, "vector": [n], "text": text} for n in range(42))
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with serving(tmp_path, "--body-memory=20MiB") as server:
        docs = Collection(server)
        assert "39 replaced a point" in docs.do("import", tmp_path / "a.jsonl")
        assert docs.column("vector") == [[39], [40], [41]]


def test_a_refused_write_stops_those_behind_it(docs):
    docs.ask("PUT", "", {"dimension": 1, "metric": "dot"})
    docs.ask("PUT", "/points", {"points": [{"id": 70_000, "vector": [-1]}]})
    np.save("a.npy", np.ones((140_000, 1), np.float32))
    assert "65536 points were written" in docs.refuses("import", "a.npy", "--first-id=0")
    assert docs.ask("GET")["count"] == 65_537


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_an_export_imports_as_the_same_points(docs, name):
    fields = {"image": {"dimension": 1, "metric": "dot", "storage": "f16"}}
    docs.ask("PUT", "", {"dimension": 2, "metric": "l2", "fields": fields})
    points = [
        {"id": 1, "vector": [0.1, 1e-45], "payload": {"id": "x", "vector": [2**64 - 1], "payload": {}}},
        {"id": 2**64 - 1},
        {"id": "1", "vector": [1, 2], "vectors": {"image": [0.1]}},
    ]
    docs.ask("PUT", "/points", {"points": points})
    docs.do("export", name)
    copy = Collection(docs.server)
    copy.do("import", name)
    assert copy.points() == docs.points()
    if name.endswith("parquet"):
        assert (copy.ask("GET")["metric"], copy.ask("GET")["fields"]) == ("l2", fields)
        assert pq.read_table(name)["vectors.image"].to_pylist() == [None, None, [np.float16(0.1)]]


def test_others_read_an_export(docs):
    docs.do("import", "-", "--storage=f16", input="\n".join(json.dumps(row.tolist()) for row in VECTORS))
    for name in ("a.npy", "a.parquet"):
        docs.do("export", name)
    frame, halves = pd.read_parquet("a.parquet"), VECTORS.astype(np.float16)
    assert np.load("a.npy").dtype == np.float16 and np.array_equal(np.load("a.npy"), halves)
    assert frame.id.dtype == np.uint64 and np.array_equal(np.stack(frame.vector), halves)
    chosen = docs.do("export", "-", '--filter={"must":[{"has_id":[3]}]}')
    assert json.loads(chosen)["id"] == 3


def test_a_failed_export_or_search_leaves_the_old_file_and_no_other(docs, tmp_path):
    docs.do("import", "-", input="1,2\n")
    (tmp_path / "a.jsonl").write_text("old")
    (tmp_path / "q.csv").write_text("1,2\n0,0\n")
    assert "invalid_filter" in docs.refuses("export", "a.jsonl", "--filter={")
    assert "q.csv, row 2: the query is a zero vector" in docs.refuses("search", "q.csv", "--out=a.jsonl")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "q.csv"]
    assert (tmp_path / "a.jsonl").read_text() == "old"
    (tmp_path / "a.jsonl").chmod(0o600)
    assert "skipped 1 bad row" in docs.do("search", "q.csv", "--out=a.jsonl", "--skip-bad")
    assert (tmp_path / "a.jsonl").stat().st_mode & 0o777 == 0o600
    assert "names the query file" in docs.refuses("search", "a.jsonl", "--out=./a.jsonl")


def test_an_import_stays_with_its_collection_when_the_alias_is_switched(docs):
    alias, other = Collection(docs.server), Collection(docs.server)
    route = alias.path.replace("collections", "aliases")
    for collection in (other, docs):
        collection.ask("PUT", "", {"dimension": 1, "metric": "dot"})
        docs.server.ask("PUT", route, {"collection": collection.name})
    with subprocess.Popen(alias.command("import", "-", "--format=fvecs"), stdin=subprocess.PIPE) as process:
        process.stdin.write(np.ones((70_000, 2), np.int32).tobytes())
        process.stdin.flush()
        wait_for("a write", lambda: docs.ask("GET")["count"])
        docs.server.ask("PUT", route, {"collection": other.name})
    assert (docs.ask("GET")["count"], other.ask("GET")["count"]) == (70_000, 0)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_sparse_vectors_are_exported_and_imported(docs, name):
    sparse = {"words": {"idf": True}, "late": {"idf": True}}
    docs.ask("PUT", "", {"dimension": 1, "metric": "cosine", "sparse": sparse})
    words = {"indices": [0, 2**32 - 1], "values": [0.1, -3e-7]}
    points = [{"id": n, "vector": [1], "sparse": {"words": words}} for n in range(300)]
    points += [{"id": 300}, {"id": 301, "sparse": {"late": {"indices": [], "values": []}}}]
    docs.ask("PUT", "/points", {"points": points})
    docs.do("export", name)
    copy = Collection(docs.server)
    # As with metrics, only Parquet records which fields use IDF.
    assert "`words` sparse with IDF" in copy.do("import", name, *["--idf"] * (name == "a.jsonl"))
    assert (copy.points(), copy.ask("GET")["sparse"]) == (docs.points(), sparse)
    assert "lost" not in copy.do("import", name)

    dense = Collection(docs.server)
    dense.ask("PUT", "", {"dimension": 1, "metric": "cosine"})
    assert "row 1: the collection has no sparse field `words`" in dense.refuses("import", name)
    docs.do("export", name, "--dense-only")
    assert "imported 302 points" in dense.do("import", name)


def test_a_search_takes_words_alone_or_beside_its_vectors(docs, tmp_path):
    rows = [{"id": n, "vector": [n], "body": text} for n, text in enumerate(["red fox", "wolf", "red wine"])]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    docs.do("import", "a.json", "--metric=l2")

    def ids(*words, **options):
        lines = docs.do("search", *words, "--text-key=body", "--json", **options).splitlines()
        return [[hit["id"] for hit in json.loads(line)["hits"]] for line in lines]

    assert ids("--text", "wine") == [[2]]
    assert ids("-", "--text", "wine", '--filter={"must_not":{"has_id":[0]}}', input="[0]") == [[2, 1]]
    assert ids("a.json", "--text-from=body", "--exclude-self", "-k1") == [[2], [0], [0]]
    assert "row 1: there is no column `text`" in docs.refuses("search", "a.json", "--text-from=text")


def test_a_bad_sparse_vector_is_named_and_other_objects_stay_in_the_payload(docs, tmp_path):
    rows = [
        {"vector": [1], "sparse": {}},
        {"vector": [1], "sparse": {"w": {"indices": [1, 1], "values": [1, 2]}}},
    ]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    assert "in column `sparse.w`, the sparse vector has index 1 twice" in docs.refuses("import", "a.json")
    assert docs.column("payload") == [{"sparse": {}}]


def test_search_gives_the_true_neighbours_in_each_form(docs):
    queries = np.random.default_rng(3).standard_normal((1500, 6)).astype(np.float32)
    pd.DataFrame({"vector": list(VECTORS), "n": range(40)}).to_parquet("a.parquet")
    np.save("q.npy", queries)
    docs.do("import", "a.parquet", "--metric=dot")
    search = ["q.npy", "--k=3", '--filter={"must":[{"key":"n","range":{"lt":30}}]}']
    scores = queries.astype(np.float64) @ VECTORS[:30].T
    best = np.argsort(-scores)[:, :3]

    assert "1500 queries: 4500 hits" in docs.do("search", *search, "--out=hits.parquet")
    hits = pd.read_parquet("hits.parquet")
    assert hits.id.tolist() == best.ravel().tolist() and hits["rank"].tolist() == [1, 2, 3] * 1500
    assert np.allclose(hits.score, scores[hits["query"], hits.id], atol=1e-5)
    assert json.loads(hits.payload[0]) == {"n": best[0, 0]}
    lines = [json.loads(line) for line in docs.do("search", *search, "--json").splitlines()]
    assert [(line["query"], [hit["id"] for hit in line["hits"]]) for line in lines] == [
        *enumerate(best.tolist())
    ]
    table = docs.do("search", *search, "--no-payload").splitlines()
    assert table[0] == "query\trank\tid\tscore" and table[-1].startswith(f"1499\t3\t{best[-1, 2]}\t")


def test_a_file_against_its_own_collection_finds_its_duplicates(docs, tmp_path):
    vectors = [*VECTORS, VECTORS[7] * 2, VECTORS[7]]
    rows = [{"id": f"{n:03}", "vector": vector.tolist()} for n, vector in enumerate(vectors)]
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps(rows).encode()))
    docs.do("import", "a.json.gz")
    search = ["a.json.gz", "--threshold=0.9999", "--exclude-self", "--out=pairs.parquet"]
    assert "3 queries had more" in docs.do("search", *search, "--k=1")
    docs.do("search", *search)
    pairs, same = pd.read_parquet("pairs.parquet"), ["007", "040", "041"]
    assert sorted(zip(pairs["query"], pairs.id, strict=True)) == [
        (a, b) for a in same for b in same if a != b
    ]


def test_a_terminal_shows_progress_and_a_signal_says_how_to_go_on(docs):
    screen, terminal = pty.openpty()
    pipes = {"stdin": subprocess.PIPE, "stderr": terminal, "env": ENVIRONMENT | {"TERM": "xterm"}}
    with subprocess.Popen(docs.command("import", "-", "--format=fvecs"), **pipes) as process:
        process.stdin.write(np.ones((140_000, 2), np.int32).tobytes())
        process.stdin.flush()
        wait_for("two writes", lambda: docs.ask("GET")["count"] == 131_072)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 1
    shown = os.read(screen, 1 << 16).decode()
    assert "65536 points" in shown and "--skip-rows 131072 --first-id 131072" in shown
    os.close(screen), os.close(terminal)


def test_replaced_points_that_lose_vectors_are_counted(docs, tmp_path):
    dense = {name: {"size": 1, "distance": "Dot"} for name in ("text", "image")}
    qdrant = docs.path.removeprefix("/v1")
    docs.server.ask("PUT", qdrant, {"vectors": dense, "sparse_vectors": {"words": {}}})
    others = [{}, {"image": [1]}, {"words": {"indices": [1], "values": [1]}}, {"image": [1]}, {"image": [1]}]
    points = [{"id": n, "vector": {"text": [1], **other}} for n, other in enumerate(others)]
    docs.server.ask("PUT", qdrant + "/points", {"points": points})
    rows = [{"id": n, "vectors": {"text": [2]}} for n in (0, 1, 1, 2, 3, 9)]
    rows.append({"id": 3, "vectors": {"text": [2], "image": [2]}})
    (tmp_path / "a.json").write_text(json.dumps(rows))
    assert "; 2 replaced points lost vectors in fields that the new rows lack" in docs.do("import", "a.json")
    assert "lost" not in docs.do("import", "a.json")


def test_proxy_variables_receive_nothing(docs):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        names = ["http_proxy", "HTTP_PROXY", "https_proxy", "all_proxy", "ALL_PROXY", "grpc_proxy"]
        environment = ENVIRONMENT | dict.fromkeys(names, address) | {"no_proxy": "", "NO_PROXY": ""}
        subprocess.run(docs.command("import", "-"), input=b"1,2\n", env=environment, timeout=60, check=True)
        assert docs.ask("GET")["count"] == 1 and select.select([proxy], [], [], 0)[0] == []


def test_an_import_outlasts_the_connections_that_a_server_closes_while_its_input_is_idle(tmp_path):
    rows = np.ones((70_000, 2), np.int32).tobytes()
    with serving(tmp_path, "--client-timeout-seconds=1") as server:
        docs = Collection(server)
        with subprocess.Popen(
            docs.command("import", "-", "--format=fvecs"), stdin=subprocess.PIPE
        ) as process:
            process.stdin.write(rows)
            process.stdin.flush()
            wait_for("a write", lambda: docs.ask("GET")["count"])
            wait_for("the closes", lambda: "\ntruenear_connections 1\n" in server.ask("GET", "/metrics"))
            process.stdin.write(rows)
        assert (process.returncode, docs.ask("GET")["count"]) == (0, 140_000)
