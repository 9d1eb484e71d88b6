"""Loads a model for the scripts that run in transformers' own environment."""

import sys
from functools import partial
from typing import Any


def loaded(kind: Any, folder: str, **options: Any) -> Any:
    """In F32, by the class `kind`."""
    import torch

    model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **options)
    if report["missing_keys"]:  # it would fill them at random
        sys.exit(f"transformers misses these tensors: {sorted(report['missing_keys'])}")
    # Qwen4's blocks often tie at a score of 0, where torch.topk follows no rule. This takes the earlier.
    source: Any = sys.modules[type(model).__module__]
    if hasattr(source, "select_topk_indices"):
        source.select_topk_indices = partial(source.select_topk_indices, deterministic=True)
    return model
