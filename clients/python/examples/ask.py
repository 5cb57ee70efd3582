#!/usr/bin/env python3
"""Ask Python's standard library questions in plain English.

It embeds the docstrings of some modules with all-MiniLM-L6-v2, writes them to a running server, and searches
them with and without a filter.

    pip install ./clients/python sentence-transformers
    clients/python/examples/ask.py
    clients/python/examples/ask.py "how do I round a number?" --module decimal
"""

import argparse
import importlib
import inspect
from collections.abc import Iterator

from sentence_transformers import SentenceTransformer

import truenear

MODULES = ["base64", "calendar", "decimal", "heapq", "itertools", "json", "math", "os", "pathlib", "random"]
MODULES += ["re", "secrets", "shutil", "statistics", "subprocess", "tempfile", "textwrap", "zipfile"]
QUESTIONS = [
    ("how do I delete a folder with everything in it?", None),
    ("how do I delete a folder with everything in it?", "pathlib"),
    ("pick one item by chance", None),
    ("pick one item by chance", "secrets"),
]


def docstrings(prefix: str, owner: object) -> Iterator[tuple[str, str]]:
    """The name and first paragraph of each public function of a module, and of its classes."""
    for name, member in vars(owner).items():
        if name.startswith("_"):
            continue
        if inspect.isclass(member) and inspect.ismodule(owner):
            yield from docstrings(f"{prefix}.{name}", member)
        elif inspect.isroutine(member) and (text := inspect.getdoc(member)):
            yield f"{prefix}.{name}", " ".join(text.split("\n\n")[0].split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("question", nargs="?")
    parser.add_argument("--module", choices=MODULES, help="answer only from this module")
    parser.add_argument("--address", default="127.0.0.1:6334", help="the server's gRPC address")
    arguments = parser.parse_args()

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    with truenear.Client(arguments.address) as client:
        library = client.create_collection("python-library", 384, "cosine")
        if library.count() == 0:
            entries = {
                name: {"module": module, "text": text}
                for module in MODULES
                for name, text in docstrings(module, importlib.import_module(module))
            }
            vectors = model.encode([entry["text"] for entry in entries.values()])
            print(f"wrote {library.upsert(list(entries), vectors, entries.values()).count} docstrings")

        for question, module in [(arguments.question, arguments.module)] if arguments.question else QUESTIONS:
            only = {"must": [{"key": "module", "match": {"value": module}}]} if module else None
            print(f"\n{question}" + (f" (in {module})" if module else ""))
            for hit in library.search(model.encode(question), k=3, filter=only, with_payload=True).hits():
                print(f"  {hit.score:.2f}  {hit.id}: {(hit.payload or {})['text'][:80]}")


if __name__ == "__main__":
    main()
