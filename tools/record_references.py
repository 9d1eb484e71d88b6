#!/usr/bin/env python3
"""Record in tests/data what transformers predicts, and how far llama.cpp lies from dequantised models.

Run it after changing tools/random_models or the cases in tools/comparison/recorded.py, pictures.py or
retrieval_cases.py. It needs `tools/setup-references transformers llama.cpp`, and does not run Quoll.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from comparison import pictures, recorded, references, retrieval, retrieval_cases
from comparison.predictions import Probe, distance
from comparison.verdict import SAMPLE_TEXT
from random_models import PRESETS, random_model, to_hugging_face, with_tower


def record_random_models(work: Path) -> None:
    for name, spec in PRESETS.items():
        folder = to_hugging_face(random_model(spec)).write(work / name)
        probe = recorded.QWEN4_PROBE if spec.streams else recorded.FLOAT_PROBE
        recorded.save(name, probe, references.transformers(folder, probe))


def record_qwen4_mtp_head(work: Path) -> None:
    folder = to_hugging_face(random_model(replace(PRESETS["qwen4"], mtp=True))).write(work / "mtp")
    recorded.save(
        "qwen4-mtp", recorded.QWEN4_PROBE, references.transformers_mtp(folder, recorded.QWEN4_PROBE)
    )


def record_pictures(work: Path) -> None:
    model, tower = pictures.seeing_model()
    folder = with_tower(to_hugging_face(model), tower).write(work / "seeing")
    for name, chat in pictures.recorded_chats().items():
        pictures.save(name, pictures.transformers(folder, chat))
    pictures.save_positions(pictures.load("both"))


def record_qwen4_pictures(work: Path) -> None:
    model, tower = pictures.seeing_qwen4()
    folder = with_tower(to_hugging_face(model), tower).write(work / "seeing-qwen4")
    pictures.save("qwen4-both", pictures.transformers(folder, pictures.recorded_chats()["both"]))


def record_smollm2() -> None:
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    folder = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))
    text = SAMPLE_TEXT.read_text(encoding="utf-8")
    tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
        tokenizer = tokenizer.compile()
    probe = Probe(tokenizer.encode(text).ids[:300], list(range(1, 300, 8)), top=64)
    recorded.save("smollm2", probe, references.transformers(folder, probe))


def record_retrieval_models() -> None:
    with retrieval.sentence_transformers() as peer:
        results = {
            name: retrieval_cases.results(
                peer.on(retrieval.downloaded(name)), name == retrieval.RERANKER, cut=True
            )
            for name in retrieval.TRAINED
        }
    retrieval_cases.save(results)


def record_llama_cpp_distances(work: Path) -> None:
    distances = {}
    for recipe in recorded.RECIPES:
        model = recorded.quantised_model(recipe)
        exact = references.llama_cpp(model.dequantised().write(work / "exact.gguf"), recorded.QUANTISED_PROBE)
        rounded = references.llama_cpp(model.write(work / "quantised.gguf"), recorded.QUANTISED_PROBE)
        distances[recipe] = float(f"{distance(exact, rounded).mean_kl:.3g}")
    recorded.LLAMA_CPP_DISTANCES.write_text(json.dumps(distances, indent=2) + "\n")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as work:
        record_random_models(Path(work))
        record_qwen4_mtp_head(Path(work))
        record_pictures(Path(work))
        record_qwen4_pictures(Path(work))
        record_smollm2()
        record_retrieval_models()
        record_llama_cpp_distances(Path(work))


if __name__ == "__main__":
    main()
