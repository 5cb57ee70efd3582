#!/usr/bin/env python3
"""Makes labelled sentence embeddings: WordNet's definitions, through all-MiniLM-L6-v2.

A definition's label is its lexicographer file, one of 45 such as noun.animal, which Princeton's WordNet
team assigned. Needs Debian's wordnet-base, and huggingface_hub, onnxruntime and tokenizers 0.22.
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
import workload
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
TOKENS_MAX = 64
BATCH = 64


def definitions(folder: Path) -> dict[str, int]:
    labels = {}
    for part in ("noun", "verb", "adj", "adv"):
        for line in (folder / f"data.{part}").read_text().splitlines():
            # The licence at the top is indented, and examples follow a definition in quotes.
            if not line.startswith(" "):
                labels[line.partition("|")[2].partition('; "')[0].strip()] = int(line.split()[1])
    return labels


def embed(texts: list[str]) -> workload.Floats:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS_MAX)
    tokenizer.enable_padding()
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    # Texts of like length need little padding.
    order, sums = np.argsort([len(text) for text in texts]), []
    for start in range(0, len(texts), BATCH):
        encoded = tokenizer.encode_batch([texts[at] for at in order[start : start + BATCH]])
        ids, mask = np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])
        states = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        sums.append((states * mask[..., None]).sum(axis=1))
    vectors: workload.Floats = np.concatenate(sums).astype(np.float32)[np.argsort(order)]
    vectors /= workload.lengths(vectors)
    return vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path, help="the .npy file to write")
    parser.add_argument("labels", type=Path, help="the .npy file to write")
    parser.add_argument("--rows", type=int, default=10_000, help="definitions, drawn at random")
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    args = parser.parse_args()
    labels = definitions(args.wordnet)
    texts = list(labels)
    texts = [texts[at] for at in np.random.default_rng(0).permutation(len(texts))[: args.rows]]
    np.save(args.vectors, embed(texts))
    np.save(args.labels, np.array([labels[text] for text in texts]))


if __name__ == "__main__":
    main()
