"""GGUF files, with the names and conversions of llama.cpp's converter."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType, TokenType
from numpy.typing import NDArray

from .folder import unfused
from .gguf_blocks import encode
from .model import NGRAM_TABLE, Floats, Model, Spec, is_offset_norm, seeded
from .vocabulary import Vocabulary

MODULES = {
    "embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output",
    "input_layernorm": "attn_norm", "post_attention_layernorm": "post_attention_norm",
    "self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output", "self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm",
    "linear_attn.in_proj_qkv": "attn_qkv", "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha", "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.conv1d": "ssm_conv1d", "linear_attn.norm": "ssm_norm", "linear_attn.out_proj": "ssm_out",
    "linear_attn.A_log": "ssm_a", "linear_attn.dt_bias": "ssm_dt.bias",
    "mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down",
    "mlp.gate": "ffn_gate_inp", "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    "mlp.experts.gate_proj": "ffn_gate_exps", "mlp.experts.up_proj": "ffn_up_exps",
    "mlp.experts.down_proj": "ffn_down_exps",
    "mlp.shared_expert.gate_proj": "ffn_gate_shexp", "mlp.shared_expert.up_proj": "ffn_up_shexp",
    "mlp.shared_expert.down_proj": "ffn_down_shexp",
    "mtp.fc": "nextn.eh_proj", "mtp.norm": "nextn.shared_head_norm",
    "mtp.pre_fc_norm_embedding": "nextn.enorm", "mtp.pre_fc_norm_hidden": "nextn.hnorm",
    "self_attn.indexer.q_proj": "indexer.q_proj", "self_attn.indexer.k_proj": "indexer.k_proj",
    "self_attn.indexer.q_layernorm": "indexer.q_norm", "self_attn.indexer.k_layernorm": "indexer.k_norm",
    "ple.key_proj": "ple_key", "ple.value_proj": "ple_value", "ple.conv1d": "ple_conv1d",
    "ple.norm_key": "ple_norm_key", "ple.norm_query": "ple_norm_query", "ple.norm_conv": "ple_norm_conv",
} | {
    f"{mixer}.{part}": f"{own_mixer}_{own_part}"
    for mixer, own_mixer in {
        "attn_hyper_connection": "hc_attn", "mlp_hyper_connection": "hc_ffn",
        "hyper_connection_mixer": "output_hc", "mtp.hyper_connection_mixer": "nextn.hc_head",
    }.items()
    for part, own_part in {
        "hc_norm": "norm", "input_mix_weight_down": "down", "input_mix_weight_up": "up",
        "block_inject_weight": "inject",
    }.items()
}  # fmt: skip
TABLE = "per_layer_token_embd.weight"  # of n-grams
STACKS = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "ffn_gate_up": ("ffn_gate", "ffn_up"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
    "ffn_gate_up_shexp": ("ffn_gate_shexp", "ffn_up_shexp"),
    "hc_attn_down_inject": ("hc_attn_down", "hc_attn_inject"),
    "hc_ffn_down_inject": ("hc_ffn_down", "hc_ffn_inject"),
}
VALUE_TYPES = {
    bool: GGUFValueType.BOOL, int: GGUFValueType.UINT32, float: GGUFValueType.FLOAT32,
    str: GGUFValueType.STRING, list: GGUFValueType.ARRAY, bytes: GGUFValueType.ARRAY,
    np.uint16: GGUFValueType.UINT16, np.int32: GGUFValueType.INT32, np.uint64: GGUFValueType.UINT64,
}  # fmt: skip


@dataclass(frozen=True)
class GgufTensor:
    type: str
    data: NDArray[Any]  # F32 and F16 values, or else each row's bytes

    def floats(self) -> Floats:
        return gguf.dequantize(self.data, Type[self.type])


@dataclass
class GgufFile:
    keys: dict[str, Any]  # each value has one of VALUE_TYPES
    tensors: dict[str, GgufTensor]

    def dequantised(self) -> "GgufFile":
        """The same model in F32, as the gguf package decodes it."""
        return replace(
            self, tensors={name: GgufTensor("F32", t.floats()) for name, t in self.tensors.items()}
        )

    def stacked(self) -> "GgufFile":
        """The same model, with the rows of each of STACKS joined in every block that has its parts."""
        tensors = dict(self.tensors)
        for block in sorted({".".join(name.split(".")[:2]) for name in tensors}):
            for stack, modules in STACKS.items():
                names = [f"{block}.{module}.weight" for module in modules]
                if all(name in tensors for name in names):
                    parts = [tensors.pop(name) for name in names]
                    rows = np.concatenate([part.data for part in parts], axis=-2)
                    tensors[f"{block}.{stack}.weight"] = GgufTensor(parts[0].type, rows)
        return replace(self, tensors=tensors)

    def write(self, path: Path) -> Path:
        writer = gguf.GGUFWriter(path, arch="")
        writer.kv_data[0].clear()  # later parts of a split file name no architecture
        writer.data_alignment = self.keys.get("general.alignment", writer.data_alignment)
        for key, value in self.keys.items():
            is_wide = isinstance(value, list) and value and isinstance(value[0], np.uint64)
            writer.add_key_value(
                key, value, VALUE_TYPES[type(value)], GGUFValueType.UINT64 if is_wide else None
            )
        for name, tensor in self.tensors.items():
            writer.add_tensor(name, np.ascontiguousarray(tensor.data), raw_dtype=Type[tensor.type])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def write_split(self, stem: Path, parts: int, *, empty_first: bool = False) -> list[Path]:
        """Writes STEM-00001-of-0000N.gguf and so on. With `empty_first`, part 1 holds only metadata."""
        groups = [[], *self._groups(parts - 1)] if empty_first else self._groups(parts)
        paths = []
        for i, names in enumerate(groups):
            keys = {
                **(self.keys if i == 0 else {}),
                "split.no": np.uint16(i),
                "split.count": np.uint16(parts),
                "split.tensors.count": np.int32(len(self.tensors)),
            }
            part = GgufFile(keys, {name: self.tensors[name] for name in names})
            paths.append(part.write(stem.with_name(f"{stem.name}-{i + 1:05}-of-{parts:05}.gguf")))
        return paths

    def _groups(self, count: int) -> list[list[str]]:
        return [group.tolist() for group in np.array_split(list(self.tensors), count)]


def _gguf_name(spec: Spec, name: str) -> str:
    if NGRAM_TABLE in name:
        return TABLE
    name = name.replace("mtp.layers.0.", f"layers.{spec.layers}.").removesuffix(".weight")
    block = f"blk.{spec.layers}." if name.startswith("mtp.") else ""
    if match := re.fullmatch(r"layers\.(\d+)\.(.*)", name):
        block, name = f"blk.{match[1]}.", match[2]
    module = "ffn_norm" if spec.plain and name == "post_attention_layernorm" else MODULES[name]
    return block + module + ("" if module in ("ssm_a", "ssm_dt.bias") else ".weight")


def _regroup(rows: Floats, *groups: int) -> Floats:
    """Views the first axis as [*groups, rest] and exchanges the last two of `groups`."""
    grouped = rows.reshape(*groups, -1)
    return grouped.swapaxes(-2, -3).reshape(rows.shape)


def _convert_delta_net(s: Spec, name: str, values: Floats) -> Floats:
    def interleave(rows: Floats) -> Floats:
        return _regroup(rows, s.key_heads, s.value_heads // s.key_heads)

    if "in_proj_qkv" in name or "conv1d" in name:
        qk, v = np.split(values.reshape(len(values), -1), [2 * s.key_heads * s.delta_dim])
        return np.concatenate([qk, interleave(v)])
    if "out_proj" in name:
        return interleave(values.T).T
    if "A_log" in name:
        return interleave(-np.exp(values))
    return values if "norm" in name else interleave(values)


def _convert(s: Spec, name: str, values: Floats) -> Floats:
    if is_offset_norm(s, name):
        return values + np.float32(1)
    if "linear_attn" in name:
        return _convert_delta_net(s, name, values)
    if s.plain and ("q_proj" in name or "k_proj" in name):  # makes each rotary pair adjacent
        return _regroup(values, len(values) // s.head_dim, 2, s.head_dim // 2)
    if "ple.conv1d" in name:
        return values[:, 0]
    return values[0] if "shared_expert_gate" in name else values


def _recut(model: Model, name: str, values: Floats) -> dict[str, Floats]:
    """The converter splits some matrices, and joins the two that lead into Qwen4's MTP head."""
    if model.spec.indexer and "index_qk_proj" in name:
        q, k = np.split(values, [-model.spec.indexer.head_dim])
        return {name.replace("index_qk", "q"): q, name.replace("index_qk", "k"): k}
    if name == "mtp.fc_embedding.weight":
        return {"mtp.fc.weight": np.hstack([values, model.weights["mtp.fc_hidden.weight"]])}
    return {} if name == "mtp.fc_hidden.weight" else unfused(name, values)


def _converted(model: Model) -> Iterator[tuple[str, Floats]]:
    for stack_name, stack in model.weights.items():
        for name, values in _recut(model, stack_name, stack).items():
            yield _gguf_name(model.spec, name), _convert(model.spec, name, values)


def architecture_of(s: Spec) -> str:
    if not s.streams:
        return "llama" if s.plain else "qwen35moe" if s.experts else "qwen35"
    if not (s.experts and s.sigmoid_gate and s.renormalised) or (s.ngrams and len(s.ngrams.layers) > 1):
        raise ValueError(
            "GGUF describes only a Qwen4 with renormalised experts, a sigmoid gate and at most one n-gram "
            "table; write this one as a folder"
        )
    return "qwen4exp"


def qwen4_keys(s: Spec, rows: int, ids: Mapping[str, int]) -> dict[str, Any]:
    """Without the architecture in front. `rows` counts the embedding's, and `ids` has the special tokens."""
    if not (s.streams and s.indexer):
        return {}
    ratios = [0 if s.is_recurrent(layer) else s.indexer.block for layer in range(s.layers)]
    keys: dict[str, Any] = {
        "hyper_connection.count": s.streams.count,
        "hyper_connection.low_rank": s.streams.rank,
        "attention.indexer.head_count": s.indexer.heads,
        "attention.indexer.key_length": s.indexer.head_dim,
        "attention.indexer.top_k": s.indexer.budget,
        "attention.compress_ratios": ratios + [s.indexer.block] * s.mtp,
    }
    if ngrams := s.ngrams:
        constants = ngrams.hash(ngrams.layers[0], rows)
        keys |= {
            "embedding_length_per_layer_input": ngrams.row,
            "ple.layers": list(ngrams.layers),
            "ple.ngram_size": ngrams.longest,
            "ple.heads_per_ngram": ngrams.heads_each,
            "ple.conv_kernel": ngrams.taps,
            "ple.eos_token_id": ids["<|endoftext|>"],
            "ple.layer_multipliers": list(constants.multipliers.astype(np.uint64)),
            "ple.head_offsets": list(constants.offsets.astype(np.uint64)),
            "ple.head_vocab_sizes": list(constants.sizes.astype(np.uint64)),
        }
        if "<|image_pad|>" in ids:
            keys["ple.image_token_id"] = ids["<|image_pad|>"]
    return keys


def _shape_keys(s: Spec) -> dict[str, Any]:
    keys: dict[str, Any] = {
        "block_count": s.layers + s.mtp,
        "context_length": s.context,
        "embedding_length": s.hidden,
        "attention.head_count": s.heads,
        "attention.head_count_kv": s.kv_heads,
        "attention.key_length": s.head_dim,
        "attention.value_length": s.head_dim,
        "attention.layer_norm_rms_epsilon": s.epsilon,
        "rope.freq_base": s.rope_base,
        "rope.dimension_count": s.rotary_dims,
    }
    if not s.plain:
        keys |= {
            "rope.dimension_sections": [*s.rope_sections, 0],
            "full_attention_interval": s.attention_interval,
            "ssm.conv_kernel": 4,
            "ssm.state_size": s.delta_dim,
            "ssm.group_count": s.key_heads,
            "ssm.time_step_rank": s.value_heads,
            "ssm.inner_size": s.value_heads * s.delta_dim,
        }
    if s.experts:
        keys |= {
            "expert_count": s.experts,
            "expert_used_count": s.experts_used,
            "expert_feed_forward_length": s.expert_ffn,
            "expert_shared_feed_forward_length": s.ffn,
        }
    else:
        keys["feed_forward_length"] = s.ffn
    if s.yarn:
        keys |= {
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": s.yarn,
            "rope.scaling.original_context_length": s.context,
        }
    if s.mtp:
        keys["nextn_predict_layers"] = 1
    return keys


def token_table(vocabulary: Vocabulary, rows: int) -> tuple[list[str], list[int]]:
    """The text and the kind of token for each row of the embedding table."""
    tokens, kinds = [f"[PAD{i}]" for i in range(rows)], [int(TokenType.UNUSED)] * rows
    for text, i in vocabulary.ids().items():
        tokens[i], kinds[i] = text, int(TokenType.NORMAL)
    for added in vocabulary.tokenizer["added_tokens"]:
        kinds[added["id"]] = int(TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED)
    return tokens, kinds


def _tokenizer_keys(model: Model) -> dict[str, Any]:
    source, ids = model.vocabulary.tokenizer, model.vocabulary.ids()
    tokens, kinds = token_table(model.vocabulary, len(model.weights["embed_tokens.weight"]))
    keys = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm" if "Digits" in str(source["pre_tokenizer"]) else "qwen35",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.merges": [
            m if isinstance(m, str) else " ".join(m) for m in source["model"]["merges"]
        ],
        "tokenizer.ggml.eos_token_id": ids["<|im_end|>"],
        "tokenizer.ggml.bos_token_id": ids["<|endoftext|>"],
        "tokenizer.ggml.add_bos_token": False,
    }
    if model.vocabulary.template is not None:
        keys["tokenizer.chat_template"] = model.vocabulary.template
    return keys


def to_gguf(
    model: Model,
    matrices: str = "F32",
    *,
    types: Mapping[str, str] | None = None,
) -> GgufFile:
    """Vectors, routers and convolutions are F32, and the other tensors of type `matrices`.

    `types` gives exceptions by a pattern of the GGUF name, such as {"*_exps.weight": "Q4_K"}. The K
    and IQ types get random blocks in place of the model's weights: compare with `dequantised()`.
    """
    spec = model.spec
    architecture = architecture_of(spec)
    tensors = {}
    for name, values in _converted(model):
        usual = "F32" if values.ndim == 1 or "conv1d" in name or "gate_inp" in name else matrices
        kind = next((kind for pattern, kind in (types or {}).items() if fnmatch(name, pattern)), usual)
        if values.shape[-1] % (block := gguf.GGML_QUANT_SIZES[Type[kind]][0]):
            raise ValueError(
                f"{kind} needs rows that are a multiple of {block} wide; {name} is {values.shape}"
            )
        tensors[name] = GgufTensor(kind, encode(values, kind, seeded(spec.seed, name)))

    added = qwen4_keys(spec, len(model.weights["embed_tokens.weight"]), model.vocabulary.ids())
    shape = {f"{architecture}.{key}": value for key, value in (_shape_keys(spec) | added).items()}
    return GgufFile({"general.architecture": architecture, **shape, **_tokenizer_keys(model)}, tensors)
