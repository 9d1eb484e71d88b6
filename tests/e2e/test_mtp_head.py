"""The MTP head's logits against numpy, from every container that holds one."""

import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from caching import tokens
from harness import PATIENCE, QUOLL
from random_models import PRESETS, GgufTensor, random_model, to_gguf, to_hugging_face, to_mlx
from random_models.forward import Forward
from random_models.mtp_heads import to_gguf_head, to_mlx_head

PROGRAM = QUOLL.parent / "tests/unit/model/print_mtp_logits"
TOKENS = tokens(270, seed=1)
LENGTHS = [1, 2, 7, 254, 255, 256, 266]  # the first page of keys ends at 256
DEPTH = 3


@cache
def with_head(preset):
    return random_model(replace(PRESETS[preset], mtp=True))


@cache
def expected(preset):
    forward = Forward(with_head(preset))
    trunk, rows = forward.hidden(TOKENS), []
    for length in LENGTHS:
        hidden = trunk[:length]
        for _ in range(DEPTH):
            hidden = np.vstack([hidden, forward.mtp_hidden(hidden, TOKENS[1 : len(hidden) + 1])[-1:]])
            rows.append(forward.logits(hidden[-1:], mtp=True)[0])
    return np.array(rows)


def in_gguf(model, folder):
    return [to_gguf(model).write(folder / "m.gguf")] * 2


def in_hugging_face(model, folder):
    return [to_hugging_face(model).write(folder / "hf")] * 2


def with_separate_experts(model, folder):
    return [to_hugging_face(model, fused_experts=False).write(folder / "hf")] * 2


def in_ollama_gguf(model, folder):
    file = to_gguf(random_model(replace(model.spec, mtp=False)))
    file.tensors |= {n: GgufTensor("F32", w) for n, w in model.weights.items() if n.startswith("mtp.")}
    return [file.write(folder / "m.gguf")] * 2


def in_stacked_gguf(model, folder):
    return [to_gguf(model).stacked().write(folder / "m.gguf")] * 2


def in_older_ollama_gguf(model, folder, separate_experts=False):
    """The layer is converted as a block is, but keeps its prefix. The rest of the head is unchanged."""
    file = to_gguf(random_model(replace(model.spec, mtp=False)))
    block = f"blk.{model.spec.layers}."
    for name, tensor in to_gguf(model).tensors.items():
        if separate_experts and name.startswith(block) and "_exps" in name:
            for i, rows in enumerate(tensor.data):
                file.tensors[f"mtp.layers.0.mlp.experts.{i}.{name.split('_')[1]}_proj.weight"] = GgufTensor(
                    "F32", rows
                )
        elif name.startswith(block) and "nextn" not in name:
            file.tensors[name.replace(block, "mtp.layers.0.")] = tensor
    outer = [name for name in model.weights if name.startswith("mtp.") and "layers" not in name]
    file.tensors |= {name: GgufTensor("F32", model.weights[name]) for name in outer}
    return [file.write(folder / "m.gguf")] * 2


def in_older_ollama_gguf_with_separate_experts(model, folder):
    return in_older_ollama_gguf(model, folder, separate_experts=True)


def gguf_apart(model, folder):
    trunk = to_gguf(random_model(replace(model.spec, mtp=False)))
    return [trunk.write(folder / "m.gguf"), to_gguf_head(model).write(folder / "mtp-m.gguf")]


def mlx_apart(model, folder):
    return [to_mlx(model).write(folder / "mlx"), to_mlx_head(model).write(folder / "head")]


@pytest.mark.parametrize(
    ("preset", "write"),
    [
        *[("moe3", write) for write in (in_gguf, in_hugging_face, with_separate_experts, in_ollama_gguf)],
        *[("moe3", write) for write in (gguf_apart, mlx_apart)],
        *[("dense-tied", write) for write in (in_gguf, in_hugging_face, mlx_apart)],
        *[
            (preset, write)
            for preset in ("moe3", "dense-tied")
            for write in (in_stacked_gguf, in_older_ollama_gguf)
        ],
        ("moe3", in_older_ollama_gguf_with_separate_experts),
        *[("qwen4", write) for write in (in_gguf, in_stacked_gguf, in_hugging_face, gguf_apart, mlx_apart)],
        *[(preset, in_hugging_face) for preset in ("qwen4-dense", "qwen4-odd")],
    ],
)
def test_logits_agree_with_numpy_three_tokens_deep(tmp_path, preset, write):
    if not PROGRAM.is_file():
        pytest.skip(f"{PROGRAM} is built with the C++ tests")
    command = [PROGRAM, *write(with_head(preset), tmp_path), *map(str, LENGTHS)]
    given = " ".join(map(str, TOKENS))
    printed = subprocess.check_output(command, input=given, text=True, timeout=PATIENCE)
    errors = np.abs(np.loadtxt(printed.splitlines()) - expected(preset)).max(axis=1)
    print(np.median(errors), errors.max())
    assert errors.max() < 0.003  # the logits' deviation is 2.5
