"""One forward pass in F32 by transformers or mlx-lm. Runs in that library's own environment.

Usage: forward_pass.py transformers|mlx-lm MODEL PROBE.json OUTPUT.npz
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def transformers_logits(folder: str, tokens: list[int], rows: list[int]) -> NDArray[Any]:
    import torch
    from transformers import AutoModelForCausalLM

    with tempfile.TemporaryDirectory() as overflow, torch.no_grad():
        model, report = AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, device_map="auto", offload_folder=overflow, output_loading_info=True
        )
        if report["missing_keys"]:  # it would fill them at random
            sys.exit(f"transformers misses these tensors: {sorted(report['missing_keys'])}")
        return model(torch.tensor([tokens], device=model.device)).logits[0, rows].cpu().numpy()


def mlx_logits(folder: str, tokens: list[int], rows: list[int]) -> NDArray[Any]:
    import mlx.core as mx
    from mlx_lm.utils import load_model

    model, _ = load_model(Path(folder))
    model.set_dtype(mx.float32)  # quantised weights stay packed, and are expanded exactly
    return np.array(model(mx.array([tokens]))[0, mx.array(rows)])


def main() -> None:
    library, folder, probe_file, output = sys.argv[1:]
    probe = json.loads(Path(probe_file).read_text())
    forward = {"transformers": transformers_logits, "mlx-lm": mlx_logits}[library]
    logits = forward(folder, probe["tokens"], [n - 1 for n in probe["lengths"]]).astype(np.float64)
    logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    ids = np.argsort(-logprobs, axis=1)[:, : probe["top"]]
    np.savez(output, ids=ids, logprobs=np.take_along_axis(logprobs, ids, axis=1))


if __name__ == "__main__":
    main()
