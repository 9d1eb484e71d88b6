"""MTP heads as they are published apart from their models."""

import numpy as np

from .folder import Folder, Stored, model_config, unfused
from .gguf_file import GgufFile, to_gguf
from .model import Model, is_offset_norm


def to_gguf_head(model: Model) -> GgufFile:
    """An mtp-*.gguf file: the last block, the embedding, the output head and its norm."""
    file = to_gguf(model)
    kept = f"blk.{model.spec.layers}."
    file.tensors = {n: t for n, t in file.tensors.items() if n.startswith(kept) or not n.startswith("blk.")}
    return file


def to_mlx_head(model: Model) -> Folder:
    """Names without "mtp.", and norms that include their 1."""
    tensors = {}
    for stack_name, stack in model.weights.items():
        if stack_name.startswith("mtp."):
            for name, values in unfused(stack_name, stack).items():
                own = name.replace(".experts.", ".switch_mlp.") + ".weight" if ".experts." in name else name
                shifted = values + np.float32(is_offset_norm(model.spec, name))
                tensors[own.removeprefix("mtp.")] = Stored.rounded(shifted, "BF16")
    config = model_config(model, "BF16", nested=True) | {"model_type": "qwen3_5_mtp"}
    return Folder(config, tensors, model.vocabulary, writer="mlx")
