"""Runs the file commands on a collection, and reads it back."""

import json
import uuid

import numpy as np
from running import WRITER, binary, run

VECTORS = np.random.default_rng(1).standard_normal((40, 6)).astype(np.float32)


class Collection:
    def __init__(self, server):
        self.server, self.name = server, f"c {uuid.uuid4().hex}"
        self.path = "/v1/collections/" + self.name.replace(" ", "%20")

    def command(self, verb, *words, key=WRITER):
        return [binary(), verb, self.name, *words, f"--url={self.server.url}", f"--api-key={key}"]

    def do(self, verb, *words, **options):
        done = run(*self.command(verb, *words), **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refuses(self, verb, *words, key=WRITER):
        done = run(*self.command(verb, *words, key=key))
        assert done.returncode == 1, done.stdout + done.stderr
        return done.stderr

    def ask(self, method, route="", body=None):
        return json.loads(self.server.ask(method, self.path + route, body))

    def points(self):
        return self.ask("POST", "/points/scroll", {"limit": 1000, "with_vector": True})["points"]

    def column(self, key):
        return [point[key] for point in self.points()]

    def matrix(self):
        return np.array(self.column("vector"), np.float32)
