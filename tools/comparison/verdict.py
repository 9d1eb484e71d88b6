"""Picks the reference and the bound that fit a model, and holds Quoll to them."""

import json
from dataclasses import dataclass
from pathlib import Path

from . import programs, references
from .completion import Client, serving
from .predictions import FLOAT_BOUND, QUANTISED_RATIO, Distance, Predictions, Probe, distance

SAMPLE_TEXT = Path(__file__).with_name("sample.txt")
# For quantised weights where llama.cpp's own distance cannot be had.
QUANTISED_BOUND = 1e-2


@dataclass(frozen=True)
class Settings:
    quoll: Path = programs.ROOT / "build" / "release" / "quoll"
    text: Path = SAMPLE_TEXT
    tokens: int = 384  # read from the text, at most
    positions: int = 256  # the last ones are compared
    top: int = 1000
    kv_type: str = "f16"
    direct: bool = False  # runs llama.cpp on a GGUF file as it is, not on an F32 copy


@dataclass(frozen=True)
class Verdict:
    reference: str
    quoll: Distance
    bound: float
    llama_cpp: Distance | None = None  # its own distance from the same reference

    @property
    def passed(self) -> bool:
        return self.quoll.mean_kl <= self.bound

    def __str__(self) -> str:
        lines = [f"Reference:  {self.reference}", f"Quoll:      {self.quoll}"]
        lines += [f"llama.cpp:  {self.llama_cpp}"] if self.llama_cpp else []
        outcome = "within" if self.passed else "PAST"
        return "\n".join([*lines, f"Quoll's mean KL is {outcome} the bound of {self.bound:.2e}."])


def _ask_quoll(model: Path, settings: Settings) -> tuple[Probe, Predictions]:
    text = settings.text.read_bytes().decode("utf-8-sig", errors="replace")
    flags = ["-c", str(settings.tokens + 16), "-ctk", settings.kv_type, "-ctv", settings.kv_type]
    with serving(settings.quoll, model, *flags) as url:
        client = Client(url)
        tokens = client.tokenize(text[: 100 * settings.tokens])[: settings.tokens]
        if not tokens:
            raise programs.ComparisonError(f"{settings.text} is empty. Name a file of text.")
        probe = Probe(tokens, list(range(1, len(tokens) + 1))[-settings.positions :], settings.top)
        return probe, client.predict(probe)


def _compare_gguf(file: Path, settings: Settings) -> Verdict:
    programs.llama_cpp("llama-server")  # a missing reference shows before the long work
    probe, ours = _ask_quoll(file, settings)
    types = references.weights_by_type(file)
    if settings.direct or set(types) == {"F32"}:
        bound = FLOAT_BOUND if set(types) <= {"F32", "F16"} else QUANTISED_BOUND
        return Verdict("llama.cpp", distance(references.llama_cpp(file, probe), ours), bound)

    exact = references.dequantised_llama_cpp(file, probe, sum(types.values()))
    name = "llama.cpp on the weights expanded to F32"
    if set(types) <= {"F32", "F16", "BF16"}:
        return Verdict(name, distance(exact, ours), FLOAT_BOUND)
    theirs = distance(exact, references.llama_cpp(file, probe))
    return Verdict(name, distance(exact, ours), QUANTISED_RATIO * theirs.mean_kl, theirs)


def _is_mlx(folder: Path) -> bool:
    for file in folder.glob("*.safetensors"):
        with file.open("rb") as source:
            header = source.read(min(int.from_bytes(source.read(8), "little"), file.stat().st_size))
        if any(sign in header for sign in (b'"mlx"', b'"language_model.model.', b'.scales"')):
            return True
    return False


def _compare_folder(folder: Path, settings: Settings) -> Verdict:
    if not _is_mlx(folder):
        programs.transformers_python()
        probe, ours = _ask_quoll(folder, settings)
        return Verdict(
            "transformers in F32", distance(references.transformers(folder, probe), ours), FLOAT_BOUND
        )
    programs.mlx_python()
    probe, ours = _ask_quoll(folder, settings)
    quantised = "quantization" in json.loads((folder / "config.json").read_bytes())
    bound = QUANTISED_BOUND if quantised else FLOAT_BOUND
    return Verdict("mlx-lm in F32", distance(references.mlx_lm(folder, probe), ours), bound)


def compare(model: Path, settings: Settings) -> Verdict:
    """`model` is what `quoll -m` takes. Only one program holds it in memory at a time."""
    if not settings.quoll.exists():
        raise programs.ComparisonError(
            f"{settings.quoll} does not exist. Build it with ./check, or pass --quoll."
        )
    if not model.exists():
        raise programs.ComparisonError(f"{model} does not exist. Name a GGUF file or a model's folder.")
    if model.suffix == ".safetensors":
        return _compare_folder(model.parent, settings)
    if not model.is_dir():
        return _compare_gguf(model, settings)
    if any(model.glob("*.safetensors")):
        return _compare_folder(model, settings)
    files = {references.gguf_parts(file)[0] for file in model.glob("*.gguf") if "mmproj" not in file.name}
    if len(files) != 1:
        raise programs.ComparisonError(
            f"{model} holds {len(files)} models. Name a GGUF file or a model's folder."
        )
    return _compare_gguf(files.pop(), settings)
