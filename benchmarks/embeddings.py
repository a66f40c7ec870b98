"""Embed WordNet's glosses with all-MiniLM-L6-v2, and save them as a float16 .npy of 384 columns.

Needs Debian's wordnet-base, and onnxruntime, tokenizers 1.0 or later and huggingface-hub from PyPI.
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256
BATCH = 64


def read_glosses(folder):
    """Each distinct gloss, in a seeded random order, so that the first rows are a fair sample."""
    glosses = set()
    for part in ("noun", "verb", "adj", "adv"):
        lines = (folder / f"data.{part}").read_text(encoding="utf-8").splitlines()
        glosses.update(line.partition(" | ")[2].strip() for line in lines if " | " in line)
    glosses = sorted(glosses)
    np.random.default_rng(0).shuffle(glosses)
    return glosses


def embed(texts):
    """The mean of each text's token vectors, at unit length."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.truncation = Truncation(max_length=MOST_TOKENS)
    tokenizer.padding = Padding()
    encoder = tokenizer.compile()
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    rows = np.empty((len(texts), 384), np.float32)
    by_length = np.argsort([len(text) for text in texts])  # Texts of like length need little padding.
    for start in range(0, len(texts), BATCH):
        batch = by_length[start : start + BATCH]
        encoded = encoder.encode_batch([texts[row] for row in batch])
        ids = np.array([text.ids for text in encoded])
        mask = np.array([text.attention_mask for text in encoded])
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = model.run(None, feed)[0]
        rows[batch] = (tokens * mask[:, :, None]).sum(axis=1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="the .npy to write, outside the repository")
    parser.add_argument("--rows", type=int, default=20_000, help="WordNet has about 117,000 glosses")
    parser.add_argument("--wordnet", type=Path, default="/usr/share/wordnet", help="the folder of data.noun")
    options = parser.parse_args()
    if not (options.wordnet / "data.noun").exists():
        parser.error(f"there is no data.noun in {options.wordnet}. Install wordnet-base, or give --wordnet.")
    glosses = read_glosses(options.wordnet)[: options.rows]
    np.save(options.file, embed(glosses).astype(np.float16))


if __name__ == "__main__":
    main()
