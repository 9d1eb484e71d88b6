"""Rows of every GGUF type, without ggml's quantiser."""

from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from .model import Floats

Bytes = NDArray[np.uint8]

# The gguf package can only decode these. For each: where a block keeps its F16 scale and, if an F16
# factor for the minimums follows the scale, the ratio of the two that centres the values on zero.
_SCALES = {
    "Q2_K": (80, 1.5), "Q3_K": (108, None), "Q4_K": (0, 7.5), "Q5_K": (0, 15.5), "Q6_K": (208, None),
    "IQ1_S": (0, None), "IQ1_M": (48, None), "IQ2_XXS": (0, None), "IQ2_XS": (0, None), "IQ2_S": (0, None),
    "IQ3_XXS": (0, None), "IQ3_S": (0, None), "IQ4_NL": (0, None), "IQ4_XS": (0, None),
}  # fmt: skip
QUANTISED_TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "MXFP4", *_SCALES]


def _set_scales(blocks: Bytes, type_name: str, scales: NDArray[Any]) -> None:
    offset, ratio = _SCALES[type_name]
    fields = blocks[:, offset:].view("<u2")
    bits = scales.astype("<f2").view("<u2")
    if type_name == "IQ1_M":  # a nibble of the scale tops each of four fields
        for i in range(4):
            fields[:, i] = fields[:, i] & 0x0FFF | (bits >> 4 * i) << 12
        return
    fields[:, 0] = bits
    if ratio:
        fields[:, 1] = (scales * ratio).astype("<f2").view("<u2")


def encode(values: Floats, type_name: str, rng: np.random.RandomState) -> NDArray[Any]:
    """Quantises `values` if the gguf package can; else gives random blocks of the same magnitude."""
    kind = Type[type_name]
    if type_name not in _SCALES:
        return gguf.quantize(np.ascontiguousarray(values), kind)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.randint(0, 256, (values.size // weights, size), dtype=np.uint8)
    _set_scales(blocks, type_name, np.ones(len(blocks)))
    ratio = values.std(dtype=np.float64) / gguf.dequantize(blocks[:256], kind).std(dtype=np.float64)
    _set_scales(
        blocks, type_name, ratio * rng.uniform(0.6, 1.4, len(blocks)) * rng.choice([-1, 1], len(blocks))
    )
    return blocks.reshape(*values.shape[:-1], -1)
