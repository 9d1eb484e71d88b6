"""A model's dimensions, and random weights for them."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .ngrams import NgramHash, Ngrams
from .vocabulary import Vocabulary, small_vocabulary

Floats = NDArray[np.float32]
NGRAM_TABLE = "ple.ple_embedding.ngram_embedding"


@dataclass(frozen=True)
class Streams:
    """Qwen4's residual streams."""

    count: int = 4
    rank: int = 64  # of the network that weighs them


@dataclass(frozen=True)
class Indexer:
    """Picks the blocks of tokens that a row of Qwen4's attention sees."""

    heads: int = 3
    head_dim: int = 32
    budget: int = 48  # tokens, besides those after the last whole block
    block: int = 4


@dataclass(frozen=True)
class Spec:
    """The defaults differ from each other and from the libraries' own, so that a mix-up shows."""

    plain: bool = False  # a llama: attention only, with no gate and no norms on q and k
    hidden: int = 96
    layers: int = 4
    attention_interval: int = 4
    heads: int = 4
    kv_heads: int = 2
    head_dim: int = 64
    key_heads: int = 2
    value_heads: int = 2
    delta_dim: int = 32  # of a DeltaNet head, for keys and for values
    ffn: int = 160  # the dense network, or the shared expert
    experts: int = 0
    experts_used: int = 0
    expert_ffn: int = 0
    tied: bool = False
    padding: int = 0  # rows of the head that have no token
    context: int = 8192
    rope_base: float = 50000.0
    yarn: float | None = None  # the factor by which `context` is stretched
    epsilon: float = 1e-6
    mtp: bool = False  # adds the multi-token-prediction head; the other weights stay the same
    seed: int = 0
    # Qwen4 has both of the first two, and may have the rest.
    streams: Streams | None = None
    indexer: Indexer | None = None
    ngrams: Ngrams | None = None
    sigmoid_gate: bool = False  # on DeltaNet's output, in place of SiLU
    renormalised: bool = True  # the shares of a token's experts add up to one

    @property
    def rotary_dims(self) -> int:
        return self.head_dim if self.plain else self.head_dim // 4

    @property
    def rope_sections(self) -> list[int]:
        return [len(range(axis, self.rotary_dims // 2, 3)) for axis in range(3)]

    def is_recurrent(self, layer: int) -> bool:
        return not self.plain and (layer + 1) % self.attention_interval != 0


PRESETS = {
    "dense": Spec(value_heads=4, seed=1),
    "dense-tied": Spec(tied=True, seed=2),
    "moe": Spec(
        hidden=128, layers=8, value_heads=4, ffn=128, experts=8, experts_used=3, expert_ffn=64, seed=3,
    ),
    # As in the 27B: three value heads for each key head, and six query heads for each KV head.
    "moe3": Spec(
        attention_interval=2, heads=6, kv_heads=1, value_heads=6, experts=12, experts_used=4,
        expert_ffn=32, seed=4,
    ),
    "llama": Spec(plain=True, layers=2, heads=3, kv_heads=1, head_dim=32, tied=True, epsilon=1e-5, seed=5),
    # The published head sizes, and rows that suit every quantised type. Each token goes to every
    # expert, so rounding cannot change the routing and a small error stays small.
    "wide": Spec(
        hidden=256, layers=2, attention_interval=2, heads=2, kv_heads=1, head_dim=256, value_heads=4,
        delta_dim=128, ffn=256, experts=2, experts_used=2, expert_ffn=256, seed=6,
    ),
}  # fmt: skip
PRESETS["yarn"] = replace(PRESETS["dense"], context=256, yarn=4.0)
PRESETS |= {
    "qwen4": replace(
        PRESETS["moe"], streams=Streams(), indexer=Indexer(), ngrams=Ngrams(), sigmoid_gate=True, seed=7,
    ),
    "qwen4-dense": replace(
        PRESETS["dense"], streams=Streams(), indexer=Indexer(), sigmoid_gate=True, tied=True, seed=8,
    ),
    # Every setting that config.json can change differs from the published one. GGUF has no keys for some.
    "qwen4-odd": replace(
        PRESETS["moe3"], streams=Streams(3, 32), indexer=Indexer(2, 48, 30, 3), renormalised=False, seed=9,
        ngrams=Ngrams(layers=(0, 2), longest=4, heads_each=2, taps=3, rows_multiple=10, shards=3),
    ),
    # As "wide", and its budget holds a short prompt whole. No K type fits the table's published rows.
    "qwen4-wide": replace(
        PRESETS["wide"], streams=Streams(rank=256), indexer=Indexer(4, 128, 256), sigmoid_gate=True, seed=10,
        ngrams=Ngrams(layers=(0,), heads_each=2, row=128),
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Model:
    spec: Spec
    vocabulary: Vocabulary
    # Hugging Face's values and names, without the "model." or "model.language_model." in front.
    weights: dict[str, Floats]

    @property
    def end_of_text(self) -> int:
        """The eos_token_id of config.json, at which n-grams start afresh."""
        return self.vocabulary.ids()["<|im_end|>" if self.spec.plain else "<|endoftext|>"]

    def ngram_hashes(self) -> dict[int, NgramHash]:
        """By layer."""
        ngrams, rows = self.spec.ngrams, len(self.weights["embed_tokens.weight"])
        return {layer: ngrams.hash(layer, rows) for layer in ngrams.layers} if ngrams else {}


@dataclass(frozen=True)
class Draw:
    """A tensor of normally distributed values."""

    name: str
    shape: tuple[int, ...]
    std: float
    mean: float = 0.0


def is_offset_norm(spec: Spec, name: str) -> bool:
    """Whether Hugging Face stores this tensor as its effective value minus one."""
    return not spec.plain and "norm" in name and "linear_attn" not in name


def seeded(seed: int, name: str) -> np.random.RandomState:
    # Unlike Generator, RandomState gives the same numbers in every version of numpy.
    return np.random.RandomState([seed, zlib.crc32(name.encode())])


def _matrix(name: str, *shape: int, gain: float = 1.0) -> Draw:
    return Draw(name, shape, gain / shape[-1] ** 0.5)


def _norm(name: str, width: int, mean: float = 1.0) -> Draw:
    return Draw(name + ".weight", (width,), 0.25, mean)


def biased_linear(module: str, *shape: int, gain: float = 1.0) -> Iterator[Draw]:
    yield Draw(module + ".weight", shape, gain / float(np.prod(shape[1:])) ** 0.5)
    yield Draw(module + ".bias", shape[:1], 0.2)


def layer_norm(module: str, width: int) -> Iterator[Draw]:
    yield _norm(module, width)
    yield Draw(module + ".bias", (width,), 0.2)


def _attention(s: Spec, at: str) -> Iterator[Draw]:
    width = s.heads * s.head_dim
    # Scores of about 2 make a query prefer a few positions even among hundreds.
    yield _matrix(at + "q_proj.weight", width if s.plain else 2 * width, s.hidden, gain=2 if s.plain else 1)
    yield _matrix(at + "k_proj.weight", s.kv_heads * s.head_dim, s.hidden)
    yield _matrix(at + "v_proj.weight", s.kv_heads * s.head_dim, s.hidden)
    yield _matrix(at + "o_proj.weight", s.hidden, width, gain=1 if s.plain else 2)
    if not s.plain:
        yield _norm(at + "q_norm", s.head_dim, mean=1.5)
        yield _norm(at + "k_norm", s.head_dim, mean=1.25)
    if index := s.indexer:
        yield _matrix(at + "indexer.index_qk_proj.weight", (index.heads + 1) * index.head_dim, s.hidden)
        yield _norm(at + "indexer.q_layernorm", index.head_dim)
        yield _norm(at + "indexer.k_layernorm", index.head_dim)


def _delta_net(s: Spec, at: str) -> Iterator[Draw]:
    width = s.value_heads * s.delta_dim
    channels = 2 * s.key_heads * s.delta_dim + width
    yield _matrix(at + "in_proj_qkv.weight", channels, s.hidden)
    yield _matrix(at + "in_proj_z.weight", width, s.hidden)
    yield _matrix(at + "in_proj_a.weight", s.value_heads, s.hidden)
    yield _matrix(at + "in_proj_b.weight", s.value_heads, s.hidden)
    yield _matrix(at + "conv1d.weight", channels, 1, 4)
    # Some heads forget within a few tokens, others remember hundreds.
    yield Draw(at + "A_log", (s.value_heads,), 1.5, -2.0)
    yield Draw(at + "dt_bias", (s.value_heads,), 1.0, -1.0)
    yield _norm(at + "norm", s.delta_dim)
    yield _matrix(at + "out_proj.weight", s.hidden, width, gain=0.7)


def _feed_forward(s: Spec, at: str) -> Iterator[Draw]:
    if s.experts:
        yield _matrix(at + "gate.weight", s.experts, s.hidden, gain=2)
        yield _matrix(at + "experts.gate_up_proj", s.experts, 2 * s.expert_ffn, s.hidden)
        yield _matrix(at + "experts.down_proj", s.experts, s.hidden, s.expert_ffn, gain=0.7)
        yield _matrix(at + "shared_expert_gate.weight", 1, s.hidden)
        at += "shared_expert."
    yield _matrix(at + "gate_proj.weight", s.ffn, s.hidden)
    yield _matrix(at + "up_proj.weight", s.ffn, s.hidden)
    yield _matrix(at + "down_proj.weight", s.hidden, s.ffn, gain=0.7)


def _ngram_table(s: Spec, layer: int) -> Iterator[Draw]:
    if not (s.streams and s.ngrams and layer in s.ngrams.layers):
        return
    at, width, joined = f"layers.{layer}.", s.streams.count * s.hidden, s.ngrams.heads * s.ngrams.row
    yield Draw(f"{at}{NGRAM_TABLE}.weight", (s.ngrams.table_rows(layer), s.ngrams.row), 1.0)
    yield _matrix(at + "ple.key_proj.weight", width, joined)
    yield _matrix(at + "ple.value_proj.weight", s.hidden, joined)
    for name in ("key", "query", "conv"):
        yield _norm(f"{at}ple.norm_{name}", width)
    yield _matrix(at + "ple.conv1d.weight", width, 1, s.ngrams.taps)


def _reader(s: Spec, at: str, norm: str, mixer: str) -> Iterator[Draw]:
    """What comes before a sublayer or the head: the module `norm` in Qwen3.5, and `mixer` in Qwen4."""
    if not s.streams:
        yield _norm(at + norm, s.hidden)
        return
    count, width = s.streams.count, s.streams.count * s.hidden
    # The gates halve what is read, and two of the products are divided by `count`.
    yield _norm(f"{at}{mixer}.hc_norm", width, mean=2)
    yield _matrix(f"{at}{mixer}.input_mix_weight_down.weight", s.streams.rank, width, gain=count / 2)
    yield _matrix(f"{at}{mixer}.input_mix_weight_up.weight", width, s.streams.rank, gain=2)
    if mixer != "hyper_connection_mixer":
        yield _matrix(f"{at}{mixer}.block_inject_weight.weight", count, width, gain=count / 2)


def _layer(s: Spec, at: str, recurrent: bool) -> Iterator[Draw]:
    yield from _reader(s, at, "input_layernorm", "attn_hyper_connection")
    yield from _delta_net(s, at + "linear_attn.") if recurrent else _attention(s, at + "self_attn.")
    yield from _reader(s, at, "post_attention_layernorm", "mlp_hyper_connection")
    yield from _feed_forward(s, at + "mlp.")


def _mtp_head(s: Spec) -> Iterator[Draw]:
    if s.streams:
        yield _matrix("mtp.fc_embedding.weight", s.hidden, s.hidden, gain=0.7)
        yield _matrix("mtp.fc_hidden.weight", s.hidden, s.hidden, gain=0.7)
    else:
        yield _matrix("mtp.fc.weight", s.hidden, 2 * s.hidden)
    yield _norm("mtp.pre_fc_norm_embedding", s.hidden)
    yield _norm("mtp.pre_fc_norm_hidden", s.hidden * (s.streams.count if s.streams else 1))
    yield from _reader(s, "mtp.", "norm", "hyper_connection_mixer")
    yield from _layer(s, "mtp.layers.0.", recurrent=False)


def draws(s: Spec, rows: int) -> Iterator[Draw]:
    # Logits with a deviation of 2.5 put most of the probability on a few tokens.
    head = _matrix("lm_head.weight", rows, s.hidden, gain=2.5)
    yield Draw("embed_tokens.weight", head.shape, head.std if s.tied else 1.0)
    for i in range(s.layers):
        yield from _ngram_table(s, i)
        yield from _layer(s, f"layers.{i}.", s.is_recurrent(i))
    yield from _reader(s, "", "norm", "hyper_connection_mixer")
    if not s.tied:
        yield head
    if s.mtp:
        yield from _mtp_head(s)


def exact_in_16_bits(values: Floats) -> Floats:
    """Cuts values to those that both BF16 and F16 hold."""
    values[np.abs(values) < 2**-14] = 0
    return (values.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


def drawn(seed: int, tensors: Iterable[Draw]) -> dict[str, Floats]:
    """Values that are exact in BF16 and in F16."""
    return {
        d.name: exact_in_16_bits(seeded(seed, d.name).normal(d.mean, d.std, d.shape).astype(np.float32))
        for d in tensors
    }


def _values(spec: Spec, draw: Draw) -> Floats:
    values = seeded(spec.seed, draw.name).normal(draw.mean, draw.std, draw.shape).astype(np.float32)
    if "norm" in draw.name:  # coarse enough to stay exact with or without the one added
        return np.round(values * 64) / np.float32(64) - np.float32(is_offset_norm(spec, draw.name))
    return exact_in_16_bits(values)


def random_model(spec: Spec, vocabulary: Vocabulary | None = None) -> Model:
    """Every weight is exact in BF16 and in F16, so all float containers hold the very same model."""
    vocabulary = vocabulary or small_vocabulary(qwen=not spec.plain)
    tensors = draws(spec, vocabulary.size() + spec.padding)
    return Model(spec, vocabulary, {draw.name: _values(spec, draw) for draw in tensors})
