"""The cases whose results are kept in tests/data, so that ./check needs no reference program."""

import json

import numpy as np

from random_models import PRESETS, QUANTISED_TYPES, GgufFile, random_model, small_vocabulary, to_gguf

from .predictions import Predictions, Probe
from .programs import ROOT

PREDICTIONS = ROOT / "tests" / "data" / "transformers"
LLAMA_CPP_DISTANCES = ROOT / "tests" / "data" / "llama_cpp_distances.json"


def random_probe(lengths: list[int]) -> Probe:
    """Asks a random model for its whole vocabulary."""
    size = small_vocabulary().size()
    return Probe(np.random.RandomState(0).randint(0, size, max(lengths)).tolist(), lengths, size)


# One long prompt from cold; then lengths around the convolution's reach, tiles of rows and pages of KV.
FLOAT_PROBE = random_probe([640, 1, 2, 3, 4, 5, 16, 17, 64, 65, 255, 256, 257, 258, 512, 513, 638, 639])


def _qwen4_probe() -> Probe:
    """Also asks where an n-gram's taps and the sparse budget run out, and after the ends of texts."""
    lengths = [*FLOAT_PROBE.lengths, 9, 10, 11, 51, 52, 53, 56, 101, 102, 103, 104, 202, 203, 204]
    tokens = random_probe([641]).tokens  # the MTP head reads one more
    for at in (100, 200, 201):
        tokens[at] = small_vocabulary().ids()["<|endoftext|>"]
    return Probe(tokens, lengths, FLOAT_PROBE.top)


QWEN4_PROBE = _qwen4_probe()
QUANTISED_PROBE = random_probe(list(range(33, 161)))

# The type of most matrices, and the exceptions. The mixes follow published files.
RECIPES: dict[str, tuple[str, dict[str, str]]] = {
    **{name: (name, {}) for name in QUANTISED_TYPES},
    "UD-Q4_K_XL": ("Q8_0", {"*down_exps*": "Q5_K", "*_exps*": "Q4_K", "*alpha*": "F32", "*beta*": "F32"}),
    "UD-IQ3_XXS": ("Q6_K", {"*down_exps*": "IQ3_XXS", "*_exps*": "IQ2_S", "*alpha*": "F32", "*beta*": "F32"}),
    "every-neighbour-differs": (
        "Q4_K",
        {
            "*ffn_gate_exps*": "IQ3_S", "*ffn_up_exps*": "Q5_0", "*ffn_up_shexp*": "F16", "*attn_k.*": "Q8_0",
            "*attn_v.*": "Q6_K", "*attn_gate*": "IQ4_XS", "*alpha*": "F16", "*beta*": "Q8_0",
            "output.*": "Q6_K",
        },
    ),
}  # fmt: skip


def quantised_model(recipe: str) -> GgufFile:
    matrices, types = RECIPES[recipe]
    return to_gguf(random_model(PRESETS["wide"]), matrices, types=types)


def llama_cpp_distance(recipe: str) -> float:
    """llama.cpp's mean KL from the dequantised model, over QUANTISED_PROBE."""
    return json.loads(LLAMA_CPP_DISTANCES.read_bytes())[recipe]


def save(name: str, probe: Probe, predictions: Predictions) -> None:
    PREDICTIONS.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(
        PREDICTIONS / f"{name}.npz",
        tokens=np.array(probe.tokens, np.uint16),
        lengths=np.array(probe.lengths, np.uint16),
        ids=predictions.ids.astype(np.uint16),
        logprobs=predictions.logprobs.astype(np.float32),
    )


def load(name: str) -> tuple[Probe, Predictions]:
    with np.load(PREDICTIONS / f"{name}.npz") as arrays:
        probe = Probe(arrays["tokens"].tolist(), arrays["lengths"].tolist(), arrays["ids"].shape[1])
        return probe, Predictions(arrays["ids"], arrays["logprobs"])
