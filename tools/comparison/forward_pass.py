"""One forward pass in F32 by transformers or mlx-lm. Runs in that library's own environment.

Usage: forward_pass.py transformers|transformers-mtp|mlx-lm MODEL PROBE.json OUTPUT.npz
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from transformers_model import loaded


def transformers_logits(folder: str, tokens: list[int], rows: list[int]) -> NDArray[Any]:
    import torch
    from transformers import AutoModelForCausalLM

    with tempfile.TemporaryDirectory() as overflow, torch.no_grad():
        model = loaded(AutoModelForCausalLM, folder, device_map="auto", offload_folder=overflow)
        return model(torch.tensor([tokens], device=model.device)).logits[0, rows].cpu().numpy()


def transformers_mtp_logits(folder: str, tokens: list[int], rows: list[int]) -> NDArray[Any]:
    """Of Qwen4's MTP head. Row t joins the streams of token t to token t + 1."""
    import torch
    from transformers import AutoModelForCausalLM
    from transformers.modeling_layers import MtpModel

    model, ids, streams = loaded(AutoModelForCausalLM, folder), torch.tensor([tokens]), []
    model.model.hyper_connection_mixer.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0]))
    with torch.no_grad():
        model(ids[:, :-1])
        positions = torch.arange(1, len(tokens))[None, None]
        hidden = MtpModel.from_pretrained(model).forward_layer(0, streams[0], positions, None, ids[:, 1:])
        return model.lm_head(hidden)[0, rows].numpy()


def mlx_logits(folder: str, tokens: list[int], rows: list[int]) -> NDArray[Any]:
    import mlx.core as mx
    from mlx_lm.utils import load_model

    model, _ = load_model(Path(folder))
    model.set_dtype(mx.float32)  # quantised weights stay packed, and are expanded exactly
    return np.array(model(mx.array([tokens]))[0, mx.array(rows)])


def main() -> None:
    library, folder, probe_file, output = sys.argv[1:]
    probe = json.loads(Path(probe_file).read_text())
    forward = {
        "transformers": transformers_logits,
        "transformers-mtp": transformers_mtp_logits,
        "mlx-lm": mlx_logits,
    }[library]
    logits = forward(folder, probe["tokens"], [n - 1 for n in probe["lengths"]]).astype(np.float64)
    logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    ids = np.argsort(-logprobs, axis=1)[:, : probe["top"]]
    np.savez(output, ids=ids, logprobs=np.take_along_axis(logprobs, ids, axis=1))


if __name__ == "__main__":
    main()
