#!/usr/bin/env python3
"""Write an MLX folder with the shape of Qwen3.6-35B-A3B or of a dense Qwen3.5, and random weights.

It is quantised as mlx-community's are: groups of 64 with BF16 scales, and 8 bits for the routers. Like the
GGUF files of make_shape_model.py, it measures speed and memory and says nothing about quality.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from math import prod
from pathlib import Path

import numpy as np

from random_models import Folder, MlxMode, Model, Spec, Stored, Vocabulary, small_vocabulary
from random_models.mlx_folder import converted, mlx_config, quantise
from random_models.model import Draw, Floats, draws, is_offset_norm
from random_models.shapes import ROWS, SHAPES

TOKENS, GROUP, POOL = 248077, 64, 16384
ROUTERS = (".mlp.gate", ".mlp.shared_expert_gate")


def filled_vocabulary() -> Vocabulary:
    """Bytes and the family's tags, then filler tokens up to the true number."""
    vocabulary = small_vocabulary()
    vocabulary.tokenizer["model"]["vocab"] = vocabulary.ids() | {
        f"Ġw{i}": i for i in range(vocabulary.size(), TOKENS)
    }
    return vocabulary


def is_quantised(draw: Draw) -> bool:
    return len(draw.shape) > 1 and "conv1d" not in draw.name


def values(spec: Spec, draw: Draw, rng: np.random.Generator) -> Floats:
    """A matrix is too large to make in floats, so it is one number, its deviation, in the right shape."""
    if is_quantised(draw):
        return np.broadcast_to(np.float32(draw.std), draw.shape)
    return rng.normal(draw.mean - is_offset_norm(spec, draw.name), draw.std, draw.shape).astype(np.float32)


@cache
def group_pool(bits: int, std: float) -> dict[str, Stored]:
    """Quantised Gaussian weights, one group a row; matrices draw their groups from it."""
    groups = np.random.default_rng(bits).normal(0, std, (POOL, GROUP)).astype(np.float32)
    return quantise(groups, MlxMode(bits, GROUP), "BF16")[0]


def matrix(module: str, like: Floats, bits: int, rng: np.random.Generator) -> Iterator[tuple[str, Stored]]:
    picks = rng.integers(POOL, size=prod(like.shape) // GROUP)
    for suffix, pool in group_pool(bits, float(like.flat[0])).items():
        data = pool.data.take(picks, axis=0).reshape(*like.shape[:-1], -1)
        yield f"{module}.{suffix}", Stored(pool.dtype, data)


def shard(tensors: dict[str, Floats], bits: int, rng: np.random.Generator) -> dict[str, Stored]:
    stored = {}
    for name, like in tensors.items():
        module = name.removesuffix(".weight")
        if like.ndim == 1 or "conv1d" in name:
            stored[name] = Stored.rounded(like, "BF16")
        else:
            stored.update(matrix(module, like, 8 if module.endswith(ROUTERS) else bits, rng))
    return stored


def write(path: Path, spec: Spec, bits: int, vocabulary: Vocabulary) -> None:
    rng = np.random.default_rng(spec.seed)
    model = Model(spec, vocabulary, {draw.name: values(spec, draw, rng) for draw in draws(spec, ROWS)})

    # A file for each layer, the embedding and the head, so that little is in memory at a time.
    files: dict[str, dict[str, Floats]] = {}
    settings: dict[str, object] = dict(vars(MlxMode(bits, GROUP)))
    for name, like in converted(model):
        files.setdefault(".".join(name.split(".")[:4]), {})[name] = like
        if (module := name.removesuffix(".weight")).endswith(ROUTERS):
            settings[module] = {"group_size": GROUP, "bits": 8}

    config = mlx_config(model, "BF16") | {"quantization": settings, "quantization_config": settings}
    shards = (shard(tensors, bits, rng) for tensors in files.values())
    Folder(config, {}, vocabulary, writer="mlx").write_shards(path, len(files), shards)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a new folder")
    parser.add_argument(
        "--shape", choices=[name for name, s in SHAPES.items() if not s.streams], default="35B-A3B"
    )
    parser.add_argument("--bits", type=int, choices=(4, 8), default=4)
    parser.add_argument("--layers", type=int, help="a multiple of 4; default: all")
    parser.add_argument("--experts", type=int, help="fewer than 256: a smaller folder, same decode cost")
    parser.add_argument("--tokenizer", type=Path, help="folder with tokenizer.json, chat_template.jinja")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    spec = SHAPES[args.shape]
    if args.layers is not None and (args.layers <= 0 or args.layers % 4):
        parser.error("--layers must be a positive multiple of 4")
    if args.experts is not None and not 0 < spec.experts_used <= args.experts:
        parser.error("--experts is for the 35B's shape, and must be at least 8")
    if args.output.exists():
        parser.error(f"{args.output} exists; name a new folder")
    spec = replace(
        spec, layers=args.layers or spec.layers, experts=args.experts or spec.experts, seed=args.seed
    )
    vocabulary = (
        Vocabulary.read(args.tokenizer / "tokenizer.json", args.tokenizer / "chat_template.jinja")
        if args.tokenizer
        else filled_vocabulary()
    )
    write(args.output, spec, args.bits, vocabulary)
    parameters = sum(prod(draw.shape) for draw in draws(spec, ROWS))
    size = sum(file.stat().st_size for file in args.output.glob("*.safetensors"))
    print(f"{args.output}: {parameters:,} parameters in {size:,} bytes")


if __name__ == "__main__":
    main()
