"""MTP heads as they are published apart from their models."""

import re

import numpy as np

from .folder import Folder, Stored, model_config, unfused
from .gguf_file import GgufFile, to_gguf
from .mlx_folder import adds_one
from .model import Model


def to_gguf_head(model: Model) -> GgufFile:
    """An mtp-*.gguf file: the last block, the embedding, the output head and Qwen3.5's norm for it."""
    file = to_gguf(model)
    kept = (f"blk.{model.spec.layers}.", "token_embd.", "output.", "output_norm.")
    file.tensors = {name: tensor for name, tensor in file.tensors.items() if name.startswith(kept)}
    file.keys = {key: value for key, value in file.keys.items() if not re.search(r"\.ple\.|per_layer", key)}
    return file


def to_mlx_head(model: Model) -> Folder:
    """Names without "mtp.", and norms as in the model's own MLX folder."""
    tensors = {}
    for stack_name, stack in model.weights.items():
        if stack_name.startswith("mtp."):
            for name, values in unfused(stack_name, stack).items():
                own = name.replace(".experts.", ".switch_mlp.") + ".weight" if ".experts." in name else name
                shifted = values + np.float32(adds_one(model.spec, name))
                tensors[own.removeprefix("mtp.")] = Stored.rounded(shifted, "BF16")
    kind = "qwen4_exp_mtp" if model.spec.streams else "qwen3_5_mtp"
    config = model_config(model, "BF16", nested=True) | {"model_type": kind}
    return Folder(config, tensors, model.vocabulary, writer="mlx")
