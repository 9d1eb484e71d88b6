"""Folders as `mlx_lm convert` writes them, and for Qwen4 `mlx_vlm convert`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .folder import Folder, Stored, hash_tensors, model_config, table_shards, unfused
from .model import NGRAM_TABLE, Floats, Model, Spec, is_offset_norm

FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
# The finite, non-negative E4M3 numbers in order of their codes.
E4M3 = np.array([(c & 7) / 512 if c < 8 else (8 + (c & 7)) * 2.0 ** ((c >> 3) - 10) for c in range(127)])

# The stored tensors by their suffix, and the values that they stand for.
Quantised = tuple[dict[str, Stored], Floats]


@dataclass(frozen=True)
class MlxMode:
    bits: int = 4
    group_size: int = 32
    mode: str = "affine"  # or "mxfp4" with groups of 32, or "nvfp4" with groups of 16


def _pack(codes: NDArray[Any], bits: int) -> Stored:
    """Joins the groups of each row into one little-endian stream of bits."""
    stream = np.unpackbits(codes.astype(np.uint8)[..., None], axis=-1, count=bits, bitorder="little")
    rows = np.packbits(stream.reshape(*codes.shape[:-2], -1), axis=-1, bitorder="little")
    return Stored("U32", rows.view("<u4"))


def _affine(groups: Floats, bits: int, dtype: str) -> Quantised:
    # Like MLX, count from the end of the range that is farther from zero, so scales have either sign.
    low, high = groups.min(axis=-1), groups.max(axis=-1)
    start, end = np.where(-low > high, low, high), np.where(-low > high, high, low)
    scales, biases = Stored.rounded((end - start) / (2**bits - 1), dtype), Stored.rounded(start, dtype)
    scale, bias = scales.floats()[..., None], biases.floats()[..., None]
    codes = np.round((groups - bias) / scale).clip(0, 2**bits - 1)
    return {"weight": _pack(codes, bits), "scales": scales, "biases": biases}, scale * codes + bias


def _fp4(groups: Floats, mode: str) -> Quantised:
    wanted = np.abs(groups).max(axis=-1) / FP4[-1]
    table = E4M3 if mode == "nvfp4" else 2.0 ** np.arange(-127, 128)
    scales = np.searchsorted(table, wanted)
    scale = table[scales].astype(np.float32)[..., None]
    levels = np.searchsorted((FP4[1:] + FP4[:-1]) / 2, np.abs(groups) / scale)
    stored = {"weight": _pack(levels + 8 * (groups < 0), 4), "scales": Stored("U8", scales.astype(np.uint8))}
    return stored, np.copysign(FP4[levels] * scale, groups)


def quantise(values: Floats, mode: MlxMode, dtype: str) -> Quantised:
    groups = values.reshape(*values.shape[:-1], -1, mode.group_size)
    stored, result = _affine(groups, mode.bits, dtype) if mode.mode == "affine" else _fp4(groups, mode.mode)
    return stored, result.reshape(values.shape)


def adds_one(s: Spec, name: str) -> bool:
    """mlx-vlm leaves Qwen4's norms as they are."""
    return is_offset_norm(s, name) and not s.streams


def _as_mlx_lm_holds_qwen4(model: Model) -> dict[str, Floats]:
    """Norms include their 1, each head has a table, and the rows of two matrices of one input are joined."""
    weights = {n: w + np.float32(1) if is_offset_norm(model.spec, n) else w for n, w in model.weights.items()}
    for name in [name for name in weights if "block_inject_weight" in name]:
        down = name.replace("block_inject_weight", "input_mix_weight_down")
        weights[down] = np.concatenate([weights[down], weights.pop(name)])
    for layer, constants in model.ngram_hashes().items():
        module = f"layers.{layer}.{NGRAM_TABLE}"
        table = weights.pop(module + ".weight")
        for head, (first, size) in enumerate(zip(constants.offsets, constants.sizes, strict=True)):
            weights[f"{module}.{head}.weight"] = table[first : first + size]
    return weights


def converted(model: Model, qwen4_by_mlx_lm: bool = False) -> Iterator[tuple[str, Floats]]:
    """The tensors of floats, under MLX's names and conventions."""
    s = model.spec
    outer = "" if s.plain or qwen4_by_mlx_lm else "language_model."
    for stack_name, stack in (_as_mlx_lm_holds_qwen4(model) if qwen4_by_mlx_lm else model.weights).items():
        if stack_name.startswith("mtp."):
            continue
        for name, values in unfused(stack_name, stack).items():
            full_name = outer + (name if name.startswith("lm_head.") else "model." + name)
            if ".experts." in name:
                yield full_name.replace(".experts.", ".switch_mlp.") + ".weight", values
            elif "conv1d" in name:
                yield full_name, values.swapaxes(1, 2)
            elif NGRAM_TABLE in name and not qwen4_by_mlx_lm:
                yield from table_shards(s, full_name, values, "shards.").items()
            else:
                yield full_name, values + np.float32(1) if adds_one(s, name) else values


def mlx_hash_tensors(model: Model) -> dict[str, Stored]:
    return hash_tensors(model, "language_model.model.")


def mlx_config(model: Model, dtype: str) -> dict[str, Any]:
    config = model_config(model, dtype, nested=True)
    if rope := config.get("text_config", {}).get("rope_parameters"):
        rope["type"] = rope.pop("rope_type")
    return config


def to_mlx(
    model: Model,
    mode: MlxMode | None = None,
    dtype: str = "BF16",
    *,
    overrides: Mapping[str, MlxMode | None] | None = None,
    dequantised: bool = False,
    qwen4_by_mlx_lm: bool = False,
) -> Folder:
    """Quantises every matrix in `mode`; `dtype` is that of the scales and of the other tensors.

    `overrides` gives exceptions by a pattern of the module's name, such as {"*.mlp.gate": MlxMode(8)};
    None leaves a module in floats. With `dequantised`, the folder holds the resulting values in F32.
    `qwen4_by_mlx_lm` picks the other layout that mlx-vlm reads, which lacks the constants of the hash.
    """
    config = mlx_config(model, "F32" if dequantised else dtype)
    settings: dict[str, Any] = dict(vars(mode)) if mode else {}
    tensors = {} if qwen4_by_mlx_lm else mlx_hash_tensors(model)
    for name, values in converted(model, qwen4_by_mlx_lm):
        module = name.removesuffix(".weight")
        own = next((own for pattern, own in (overrides or {}).items() if fnmatch(module, pattern)), mode)
        if own is None or values.ndim == 1 or "conv1d" in name:
            tensors[name] = Stored.rounded(values, "F32" if dequantised or "A_log" in name else dtype)
            continue
        stored, result = quantise(values, own, dtype)
        if dequantised:
            tensors[name] = Stored.rounded(result, "F32")
            continue
        tensors.update({f"{module}.{suffix}": tensor for suffix, tensor in stored.items()})
        if own != mode:  # an override that names no mode is affine, whatever the default
            settings[module] = {key: value for key, value in vars(own).items() if value != "affine"}
    if mode and not dequantised:
        config["quantization"] = config["quantization_config"] = settings
    return Folder(config, tensors, model.vocabulary, writer="mlx")
