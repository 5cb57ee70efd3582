"""`truenear import` from a bucket."""

import contextlib
import gzip
import io
import subprocess

import bucket
import numpy as np
import pandas as pd


def test_an_address_is_one_object_or_all_under_it(docs, minio):
    def do_import(address):
        command = docs.command("import", f"s3://{bucket.BUCKET}/{address}")
        done = subprocess.run(
            command, env=bucket.environment(minio), capture_output=True, text=True, timeout=120
        )
        return done.stdout + done.stderr

    matrix = io.BytesIO()
    # It takes two requests.
    np.save(matrix, np.arange(1.0, 1_200_001).reshape(300, -1))
    objects = {
        "set/lang%3Den/a.parquet": pd.DataFrame({"id": [1], "vector": [[1] * 4000]}).to_parquet(),
        "set/b.csv.gz": gzip.compress(b"id,n,vector\n2,5," + b"1 " * 4000),
        "set/_SUCCESS": b"",
        "settings.json": b"not data",
        "a.npy": matrix.getvalue(),
    }
    with contextlib.closing(bucket.Client(minio)) as client:
        for name, body in objects.items():
            client.request("PUT", name, body)

    assert "imported 2 points" in do_import("set") and "2 replaced" in do_import("set/")
    assert docs.column("payload") == [{"lang": "en"}, {"n": 5}]
    assert "imported 300 points" in do_import("a.npy")
    assert docs.matrix()[-1, -1] == 1_200_000
    assert "/se: it is not the name of any data files" in do_import("se")
