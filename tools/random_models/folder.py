"""Folders of safetensors files, as Hugging Face publishes them."""

import json
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from .model import NGRAM_TABLE, Floats, Model, Spec
from .vocabulary import Vocabulary

# numpy has no BF16, which is also why the safetensors package cannot read or write these files for us.
ELEMENTS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "U32": "<u4", "U8": "u1", "I64": "<i8"}
TORCH_NAMES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


@dataclass(frozen=True)
class Stored:
    """A tensor as a safetensors file holds it."""

    dtype: str
    data: NDArray[Any]

    @staticmethod
    def rounded(values: NDArray[Any], dtype: str) -> "Stored":
        if dtype == "BF16":
            return Stored(dtype, gguf.quantize(values, gguf.GGMLQuantizationType.BF16).view("<u2"))
        return Stored(dtype, values.astype(ELEMENTS[dtype]))

    def floats(self) -> Floats:
        if self.dtype == "BF16":
            return (self.data.astype(np.uint32) << 16).view(np.float32)
        return self.data.astype(np.float32)


def write_safetensors(path: Path, tensors: dict[str, Stored], writer: str) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": writer}}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.data.nbytes
        header[name] = {"dtype": tensor.dtype, "shape": tensor.data.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as out:
        out.write(struct.pack("<Q", len(text)) + text)
        out.writelines(np.ascontiguousarray(tensor.data).data for tensor in tensors.values())


def read_safetensors(path: Path) -> Iterator[tuple[str, Stored]]:
    contents = np.memmap(path, mode="r")
    start = 8 + int(contents[:8].view("<u8")[0])
    for name, entry in json.loads(contents[8:start].tobytes()).items():
        if name != "__metadata__":
            data = contents[start:][slice(*entry["data_offsets"])].view(ELEMENTS[entry["dtype"]])
            yield name, Stored(entry["dtype"], data.reshape(entry["shape"]))


def _write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False), encoding="utf-8")


@dataclass
class Folder:
    config: dict[str, Any]
    tensors: dict[str, Stored]
    vocabulary: Vocabulary
    writer: str = "pt"
    other_files: dict[str, Any] = field(default_factory=dict)  # of JSON, by path

    def write(self, path: Path, shards: int = 0) -> Path:
        """With `shards`, writes that many numbered files and their index in place of model.safetensors."""
        if shards:
            parts = (dict(list(self.tensors.items())[shard::shards]) for shard in range(shards))
            return self.write_shards(path, shards, parts)
        self._write_description(path)
        write_safetensors(path / "model.safetensors", self.tensors, self.writer)
        return path

    def write_shards(self, path: Path, count: int, shards: Iterable[dict[str, Stored]]) -> Path:
        """Takes the tensors from `shards`, which may make each when it is needed."""
        self._write_description(path)
        weight_map, total = {}, 0
        for number, tensors in enumerate(shards, 1):
            file = f"model-{number:05}-of-{count:05}.safetensors"
            write_safetensors(path / file, tensors, self.writer)
            weight_map.update(dict.fromkeys(tensors, file))
            total += sum(tensor.data.nbytes for tensor in tensors.values())
        index = {"metadata": {"total_size": total}, "weight_map": weight_map}
        _write_json(path / "model.safetensors.index.json", index)
        return path

    def _write_description(self, path: Path) -> None:
        _write_json(path / "config.json", self.config)
        _write_json(path / "tokenizer.json", self.vocabulary.tokenizer)
        _write_json(
            path / "tokenizer_config.json",
            {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"},
        )
        for name, contents in self.other_files.items():
            _write_json(path / name, contents)
        if self.vocabulary.template is not None:
            (path / "chat_template.jinja").write_text(self.vocabulary.template, encoding="utf-8")


def _rope_config(s: Spec) -> dict[str, Any]:
    scaling = {"rope_type": "yarn", "factor": s.yarn, "original_max_position_embeddings": s.context}
    if s.plain:
        return {"rope_theta": s.rope_base, "rope_scaling": scaling if s.yarn else None}
    rope = {
        "rope_type": "default",
        "rope_theta": s.rope_base,
        "partial_rotary_factor": s.rotary_dims / s.head_dim,
        "mrope_section": s.rope_sections,
        "mrope_interleaved": True,
    }
    return {"rope_parameters": {**rope, **scaling} if s.yarn else rope}


def _hybrid_config(s: Spec) -> dict[str, Any]:
    return {
        "attn_output_gate": True,
        "full_attention_interval": s.attention_interval,
        "layer_types": [
            "linear_attention" if s.is_recurrent(i) else "full_attention" for i in range(s.layers)
        ],
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": s.delta_dim,
        "linear_value_head_dim": s.delta_dim,
        "linear_num_key_heads": s.key_heads,
        "linear_num_value_heads": s.value_heads,
        "mtp_num_hidden_layers": 1,  # published files say so whether or not they hold the head
    }


def _qwen4_config(s: Spec) -> dict[str, Any]:
    if not (s.streams and s.indexer):
        return {}
    config: dict[str, Any] = {
        "hc_count": s.streams.count,
        "hc_lowrank": s.streams.rank,
        "indexer_n_heads": s.indexer.heads,
        "indexer_kv_heads": 1,
        "indexer_head_dim": s.indexer.head_dim,
        "indexer_budget": s.indexer.budget,
        "indexer_compress_ratio": s.indexer.block,
    }
    if s.sigmoid_gate:
        config["output_gate_type"] = "sigmoid"
    if not s.renormalised:
        config["norm_topk_prob"] = False
    if ngrams := s.ngrams:
        config |= {
            "ple_layer_ids": [layer + 1 for layer in ngrams.layers],
            "ple_embed_dim": ngrams.heads * ngrams.row,
            "ple_conv_kernel_size": ngrams.taps,
            "ngram_size": ngrams.longest,
            "heads_per_ngram": ngrams.heads_each,
            "ngram_vocab_size_base": ngrams.least_rows,
            "make_ngram_vocab_size_divisible_by": ngrams.rows_multiple,
            "split_ngram_parts": ngrams.shards,
            "seed": ngrams.seed,
        }
    return config


def _feed_forward_config(s: Spec) -> dict[str, Any]:
    if not s.experts:
        return {"intermediate_size": s.ffn}
    return {
        "num_experts": s.experts,
        "num_experts_per_tok": s.experts_used,
        "moe_intermediate_size": s.expert_ffn,
        "shared_expert_intermediate_size": s.ffn,
    }


def model_config(model: Model, dtype: str, nested: bool) -> dict[str, Any]:
    s = model.spec
    text = {
        "dtype": TORCH_NAMES[dtype],
        "vocab_size": len(model.weights["embed_tokens.weight"]),
        "hidden_size": s.hidden,
        "num_hidden_layers": s.layers,
        "num_attention_heads": s.heads,
        "num_key_value_heads": s.kv_heads,
        "head_dim": s.head_dim,
        "hidden_act": "silu",
        "rms_norm_eps": s.epsilon,
        "max_position_embeddings": s.context,
        "tie_word_embeddings": s.tied,
        "eos_token_id": model.end_of_text,
        **_rope_config(s),
        **_feed_forward_config(s),
    }
    if s.plain:
        return {"architectures": ["LlamaForCausalLM"], "model_type": "llama", **text}
    family = "Qwen4" if s.streams else "Qwen3_5"
    kind, name = (family.lower() + "_moe", family + "Moe") if s.experts else (family.lower(), family)
    text = {"model_type": kind + "_text", **text, **_hybrid_config(s), **_qwen4_config(s)}
    if not nested:
        return {"architectures": [name + "ForCausalLM"], **text}
    return {
        "architectures": [name + "ForConditionalGeneration"],
        "model_type": kind,
        "tie_word_embeddings": s.tied,
        "text_config": text,
    }


def unfused(name: str, values: Floats) -> dict[str, Floats]:
    """Gives stacked experts a name for each projection: `...experts.gate_proj`, `up_proj`, `down_proj`."""
    if not name.endswith("gate_up_proj"):
        return {name: values}
    gate, up = np.split(values, 2, axis=1)
    return {name.replace("gate_up", "gate"): gate, name.replace("gate_up", "up"): up}


def table_shards(s: Spec, name: str, values: Floats, label: str) -> dict[str, Floats]:
    """Cuts an n-gram table into shards, each named by `label` and its number. Other tensors stay whole."""
    if not s.ngrams or NGRAM_TABLE not in name:
        return {name: values}
    shards = np.array_split(values, s.ngrams.shards)
    return {name.replace(".weight", f".{label}{i}.weight"): shard for i, shard in enumerate(shards)}


def hash_tensors(model: Model, prefix: str) -> dict[str, Stored]:
    return {
        f"{prefix}layers.{layer}.ple.ple_embedding.{name}": Stored("I64", values)
        for layer, constants in model.ngram_hashes().items()
        for name, values in (
            ("layer_multipliers", constants.multipliers),
            ("ngram_heads_vocab_sizes", constants.sizes),
            ("ngram_heads_offsets", constants.offsets),
        )
    }


def to_hugging_face(
    model: Model,
    dtype: str = "BF16",
    *,
    nested: bool = True,
    fused_experts: bool = True,
    whole_table: bool = False,
) -> Folder:
    """`nested` is the published layout, with text_config; without it, a text-only export.

    With `whole_table`, an n-gram table is one tensor, as from `save_original_format=False`.
    """
    prefix = "model.language_model." if nested and not model.spec.plain else "model."
    tensors = hash_tensors(model, prefix)
    for name, values in model.weights.items():
        full_name = name if name.startswith(("lm_head.", "mtp.")) else prefix + name
        if ".experts." in name and not fused_experts:
            for stack_name, stack in unfused(full_name, values).items():
                for i, expert in enumerate(stack):
                    expert_name = stack_name.replace(".experts.", f".experts.{i}.") + ".weight"
                    tensors[expert_name] = Stored.rounded(expert, dtype)
        else:
            stays_wide = name.endswith(("A_log", "linear_attn.norm.weight"))
            parts = (
                {full_name: values} if whole_table else table_shards(model.spec, full_name, values, "shard_")
            )
            tensors |= {n: Stored.rounded(part, "F32" if stays_wide else dtype) for n, part in parts.items()}
    return Folder(model_config(model, dtype, nested), tensors, model.vocabulary)


def read_llama_folder(path: Path) -> Model:
    """Reads a trained plain model such as SmolLM2, so that it can be written in other containers."""
    config = json.loads((path / "config.json").read_bytes())
    spec = Spec(
        plain=True,
        hidden=config["hidden_size"],
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        kv_heads=config["num_key_value_heads"],
        head_dim=config["hidden_size"] // config["num_attention_heads"],
        ffn=config["intermediate_size"],
        tied=config["tie_word_embeddings"],
        context=config["max_position_embeddings"],
        rope_base=float(config["rope_theta"]),
        epsilon=config["rms_norm_eps"],
    )
    template = json.loads((path / "tokenizer_config.json").read_bytes()).get("chat_template")
    vocabulary = Vocabulary(json.loads((path / "tokenizer.json").read_bytes()), template)
    tensors = read_safetensors(path / "model.safetensors")
    return Model(spec, vocabulary, {name.removeprefix("model."): t.floats() for name, t in tensors})
