#!/usr/bin/env python3
"""Makes millions of real sentence embeddings with no data set, on a host that may be offline.

pack:  saves a model from the Hugging Face hub with its matrices rounded to int8, so that it is small to copy.
embed: embeds distinct lines of the installed Python packages, and pairs of lines once those run out.
tokens: gives a vector for each token of passages of those packages, on the model's top principal axes.

Rows have unit length, and texts are shuffled. See docs/bench.md.
"""

import argparse
import functools
import multiprocessing
import os
import shutil
import sysconfig
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from workload import Ids

LINE_CHARACTERS = range(16, 200)
TEXT_CHARACTERS_MIN = 36
FIRST_OF_PAIR_CHARACTERS = 60
GAP_MAX = 2
TOKENS_MAX = 32
TEXTS_PER_STEP = 1 << 16
ROUNDED_SIZE_MIN = 50_000
# A passage has this many characters for each token that it should give, which is nearly always enough.
TOKEN_CHARACTERS = 6
PASSAGES_PER_STEP = 1024


def pack(model: str, folder: Path) -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    folder.mkdir(parents=True, exist_ok=True)
    for name in ["config.json", "tokenizer.json"]:
        shutil.copyfile(hf_hub_download(model, name), folder / name)
    arrays = load_file(hf_hub_download(model, "model.safetensors"))
    for name, matrix in list(arrays.items()):
        if matrix.ndim == 2 and matrix.size >= ROUNDED_SIZE_MIN:
            steps = np.abs(matrix).max(axis=1, keepdims=True, initial=1e-12) / 127
            arrays |= {name: np.rint(matrix / steps).astype(np.int8), f"steps/{name}": steps}
    np.savez_compressed(folder / "weights.npz", **arrays)


def open_model(folder: Path) -> Any:
    import torch
    import transformers

    # cuDNN would plan anew for each shape of batch, and every batch has its own.
    torch.backends.cuda.enable_cudnn_sdp(False)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(folder))
    arrays = np.load(folder / "weights.npz")
    model.load_state_dict(
        {name: torch.tensor(arrays[name] * arrays.get(f"steps/{name}", 1)) for name in model.state_dict()}
    )
    model.requires_grad_(False).eval()
    return model.cuda().half() if torch.cuda.is_available() else model


def texts_in(gap: int, file: Path) -> list[str]:
    """The file's lines, or with a gap, each joined to the one that many further on."""
    lines = [line.strip() for line in file.read_text(errors="ignore").splitlines()]
    lines = [line for line in lines if len(line) in LINE_CHARACTERS]
    if gap:
        lines = [f"{a[:FIRST_OF_PAIR_CHARACTERS]} {b}" for a, b in zip(lines, lines[gap:], strict=False)]
    return [line for line in lines if len(line) >= TEXT_CHARACTERS_MIN]


def distinct_texts(pool: Pool, root: Path, count: int) -> list[str]:
    files = sorted(file for file in root.rglob("*.py") if file.is_file())
    seen: dict[str, None] = {}
    for gap in range(GAP_MAX + 1):
        for start in range(0, len(files), 2048):
            for texts in pool.imap(functools.partial(texts_in, gap), files[start : start + 2048], 32):
                seen.update(dict.fromkeys(texts))
            if len(seen) >= count:
                return list(np.random.default_rng(0).permutation(np.array(list(seen), object)[:count]))
    raise SystemExit(f"error: the Python files under {root} give only {len(seen)} distinct texts")


@functools.cache
def open_tokenizer(folder: Path, tokens_max: int) -> Any:
    from tokenizers import Tokenizer

    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(tokens_max)
    return tokenizer


def tokenise(folder: Path, texts: list[str]) -> list[tuple[Ids, Ids]]:
    """For each number of tokens, the places of the texts that have it and their tokens. So none is padded."""
    tokens = [encoding.ids for encoding in open_tokenizer(folder, TOKENS_MAX).encode_batch_fast(texts)]
    counts = np.array([len(ids) for ids in tokens])
    groups = (np.flatnonzero(counts == count) for count in np.unique(counts))
    return [(places, np.array([tokens[at] for at in places])) for places in groups]


def embed_steps(folder: Path, root: Path, rows: int) -> Iterator[Any]:
    # The processes are forked before PyTorch starts its threads.
    with multiprocessing.Pool() as pool, ThreadPoolExecutor(1) as thread:
        opening = thread.submit(open_model, folder)
        texts = distinct_texts(pool, root, rows)
        steps = (texts[start : start + TEXTS_PER_STEP] for start in range(0, rows, TEXTS_PER_STEP))
        tokenised = pool.imap(functools.partial(tokenise, folder), steps)
        model = opening.result()
        import torch

        for groups in tokenised:
            inputs = [torch.from_numpy(ids).to(model.device) for _, ids in groups]
            means = torch.cat([model(ids).last_hidden_state.mean(1, dtype=torch.float32) for ids in inputs])
            order = np.argsort(np.concatenate([places for places, _ in groups]))
            yield torch.nn.functional.normalize(means)[order].cpu().numpy()


def write_header(file: BinaryIO, rows: int, dimension: int) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows, dimension)}
    np.lib.format.write_array_header_1_0(file, header)


def embed(folder: Path, out: Path, rows: int, root: Path) -> None:
    with out.open("wb") as file, ThreadPoolExecutor(1) as writer:
        writes: list[Future[int]] = []
        for step in embed_steps(folder, root, rows):
            if not writes:
                write_header(file, rows, step.shape[1])
            writes.append(writer.submit(file.write, step.data))
        for write in writes:
            write.result()


def passages_in(folder: Path, length: int, file: Path) -> Ids:
    """The first `length` tokens of each passage of the file that has as many."""
    text, step = " ".join(texts_in(0, file)), length * TOKEN_CHARACTERS
    passages = [text[start : start + step] for start in range(0, len(text), step)]
    tokens = (it.ids for it in open_tokenizer(folder, length).encode_batch_fast(passages))
    return np.array([ids for ids in tokens if len(ids) == length], np.int64).reshape(-1, length)


def distinct_passages(pool: Pool, folder: Path, root: Path, count: int, length: int) -> Ids:
    files = sorted(file for file in root.rglob("*.py") if file.is_file())
    random, seen = np.random.default_rng(0), dict[bytes, Ids]()
    shuffled = [files[at] for at in random.permutation(len(files))]
    for passages in pool.imap(functools.partial(passages_in, folder, length), shuffled, 32):
        seen.update((ids.tobytes(), ids) for ids in passages)
        if len(seen) >= count:
            return random.permutation(np.array(list(seen.values())))[:count]
    raise SystemExit(f"error: the Python files under {root} give only {len(seen)} distinct passages")


def embed_tokens(folder: Path, out: Path, queries: Path, root: Path, **shape: int) -> None:
    """A query is the start of a passage that is not stored."""
    points, length = shape["points"], shape["point_vectors"]
    with multiprocessing.Pool() as pool, ThreadPoolExecutor(1) as thread:
        opening = thread.submit(open_model, folder)
        passages = distinct_passages(pool, folder, root, points + shape["query_count"], length)
        model = opening.result()
    import torch

    def states(ids: Ids) -> Any:
        return model(torch.from_numpy(ids).to(model.device)).last_hidden_state.flatten(0, 1).float()

    sample = states(passages[:PASSAGES_PER_STEP])
    axes = torch.linalg.eigh((sample.T @ sample).cpu())[1][:, -shape["dimension"] :].to(model.device)
    for path, ids in [(out, passages[:points]), (queries, passages[points:, : shape["query_vectors"]])]:
        with path.open("wb") as file:
            write_header(file, ids.size, shape["dimension"])
            for start in range(0, len(ids), PASSAGES_PER_STEP):
                rows = torch.nn.functional.normalize(states(ids[start : start + PASSAGES_PER_STEP]) @ axes)
                file.write(rows.cpu().numpy().data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    packing = commands.add_parser("pack")
    packing.add_argument("model", help="such as sentence-transformers/all-mpnet-base-v2")
    packing.add_argument("folder", type=Path)
    packing.set_defaults(run=pack)
    embedding = commands.add_parser("embed")
    embedding.add_argument("folder", type=Path, help="what `pack` wrote")
    embedding.add_argument("out", type=Path, help="the .npy file to write")
    embedding.add_argument("rows", type=int)
    embedding.set_defaults(run=embed)
    tokens = commands.add_parser("tokens")
    tokens.add_argument("folder", type=Path, help="what `pack` wrote")
    tokens.add_argument("out", type=Path, help="the .npy file to write, with each point's rows in turn")
    tokens.add_argument("queries", type=Path, help="the same for the queries")
    tokens.add_argument("points", type=int)
    sizes = {"point-vectors": 128, "query-vectors": 32, "query-count": 256, "dimension": 128}
    for name, default in sizes.items():
        tokens.add_argument(f"--{name}", type=int, default=default)
    tokens.set_defaults(run=embed_tokens)
    for command in (embedding, tokens):
        command.add_argument("--root", type=Path, default=Path(sysconfig.get_path("purelib")))
    args = vars(parser.parse_args())
    args.pop("run")(**args)


if __name__ == "__main__":
    main()
