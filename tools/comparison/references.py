"""What the reference programs predict. Each call starts its program and ends it."""

import json
import re
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path

import gguf
import numpy as np

from . import programs
from .completion import Client, serving
from .predictions import Predictions, Probe


def _forward_pass(python: Path, library: str, folder: Path, probe: Probe) -> Predictions:
    with tempfile.TemporaryDirectory() as work:
        probe_file, output = Path(work, "probe.json"), Path(work, "output.npz")
        probe_file.write_text(json.dumps(asdict(probe)))
        programs.run(python, Path(__file__).with_name("forward_pass.py"), library, folder, probe_file, output)
        with np.load(output) as arrays:
            return Predictions(arrays["ids"], arrays["logprobs"])


def transformers(folder: Path, probe: Probe) -> Predictions:
    return _forward_pass(programs.transformers_python(), "transformers", folder, probe)


def transformers_mtp(folder: Path, probe: Probe) -> Predictions:
    """What Qwen4's MTP head expects after `tokens[: n + 1]`, given the trunk's state for `tokens[:n]`."""
    return _forward_pass(programs.transformers_python(), "transformers-mtp", folder, probe)


def mlx_lm(folder: Path, probe: Probe) -> Predictions:
    return _forward_pass(programs.mlx_python(), "mlx-lm", folder, probe)


def llama_cpp(file: Path, probe: Probe) -> Predictions:
    flags = f"-c {len(probe.tokens) + 16} --device none -ctk f32 -ctv f32 -fa off --cache-ram 0 --no-warmup"
    # From 32 rows on, a build with BLAS would expand the weights to floats and skip its own kernels.
    flags += " -ub 16 --ctx-checkpoints 0"
    # One thread is the quicker for a tiny model.
    flags += " -t 1" if sum(part.stat().st_size for part in gguf_parts(file)) < 2**25 else ""
    with serving(programs.llama_cpp("llama-server"), gguf_parts(file)[0], *flags.split()) as url:
        # It reports no probabilities if the token it picks is only part of a character. The bias
        # does not change what it reports.
        return Client(url, {"logit_bias": [["a", 1000]]}).predict(probe)


def gguf_parts(file: Path) -> list[Path]:
    match = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", file.name)
    if not match:
        return [file]
    return [file.with_name(f"{match[1]}-{i + 1:05}-of-{match[2]}.gguf") for i in range(int(match[2]))]


def weights_by_type(file: Path) -> dict[str, int]:
    counts: dict[str, int] = {}
    for part in gguf_parts(file):
        for tensor in gguf.GGUFReader(part).tensors:
            counts[tensor.tensor_type.name] = counts.get(tensor.tensor_type.name, 0) + int(tensor.n_elements)
    return counts


def dequantised_llama_cpp(file: Path, probe: Probe, weights: int) -> Predictions:
    """llama.cpp on an F32 copy of `file`. It maps the copy, which therefore need not fit in memory."""
    with tempfile.TemporaryDirectory() as work:
        if 4 * weights > (free := shutil.disk_usage(work).free):
            raise programs.ComparisonError(
                f"An F32 copy of {file} takes {4 * weights / 1e9:.1f} GB, and {Path(work).parent} has "
                f"{free / 1e9:.1f} GB free. Set TMPDIR to a larger disk, or pass --direct."
            )
        copy = Path(work, "dequantised.gguf")
        programs.run(
            programs.llama_cpp("llama-quantize"), "--allow-requantize", gguf_parts(file)[0], copy, "F32"
        )
        return llama_cpp(copy, probe)
