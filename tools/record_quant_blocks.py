#!/usr/bin/env python3
"""Record random blocks of every quantised type, with the values that gguf and mlx decode them to.

Needs the gguf and mlx packages. Each line of the output is a type, then its blocks, scales, biases and
float32 values in hexadecimal, with "-" for what the type lacks.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import mlx.core as mx
import numpy as np

OUTPUT = Path(__file__).resolve().parent.parent / "tests/data/quant_blocks.txt"
GGUF_TYPES = """Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS
    IQ3_S IQ4_NL IQ4_XS MXFP4"""
WEIGHTS = 256


def line(name: str, *parts: bytes) -> str:
    return " ".join([name, *(part.hex() or "-" for part in parts)])


def gguf_lines(rng: np.random.Generator) -> Iterator[str]:
    for name in GGUF_TYPES.split():
        kind = gguf.GGMLQuantizationType[name]
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = rng.integers(256, size=(4096, size), dtype=np.uint8)
        with np.errstate(all="ignore"):
            values = gguf.dequantize(blocks, kind)
            largest = np.abs(values).max(axis=1)
        usable = np.flatnonzero((largest > 0.01) & (largest < 100))[: 2 * WEIGHTS // weights]
        yield line(f"gguf:{kind.value}:{name}", blocks[usable].tobytes(), b"", b"", values[usable].tobytes())


def raw(array: Any) -> bytes:
    return np.array(array.view(mx.uint8)).tobytes()


def mlx_lines(rng: np.random.Generator) -> Iterator[str]:
    floats = [("BF16", mx.bfloat16), ("F16", mx.float16), ("F32", mx.float32)]
    for i, bits in enumerate([2, 3, 4, 5, 6, 8]):
        for j, group in enumerate([32, 64, 128]):
            type_name, dtype = floats[(i + j) % 3]
            source = mx.array(rng.normal(size=(1, WEIGHTS)).astype(np.float32)).astype(dtype)
            codes, scales, biases = mx.quantize(source, group_size=group, bits=bits)
            wide = [part.astype(mx.float32) for part in (scales, biases)]
            values = mx.dequantize(codes, *wide, group_size=group, bits=bits)
            yield line(f"mlx:affine:{bits}:{group}:{type_name}", *map(raw, (codes, scales, biases, values)))
    for mode, group in [("mxfp4", 32), ("nvfp4", 16)]:
        # Sizes that vary by group reach the subnormal and the large scales.
        sizes = np.repeat(np.logspace(-2, 2, WEIGHTS // group), group)
        source = mx.array((rng.normal(size=(1, WEIGHTS)) * sizes).astype(np.float32))
        codes, scales = mx.quantize(source, mode=mode)
        values = mx.dequantize(codes, scales, mode=mode).astype(mx.float32)
        yield line(f"mlx:{mode}:4:{group}:U8", raw(codes), raw(scales), b"", raw(values))


def main() -> None:
    rng = np.random.default_rng(0)
    OUTPUT.write_text("\n".join([*gguf_lines(rng), *mlx_lines(rng), ""]))


if __name__ == "__main__":
    main()
