#!/usr/bin/env python3
"""Write the first inputs and the dictionary of a fuzz target. tests/fuzz/TARGET.cc says what an input is."""

import argparse
import json
import re
import struct
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from random_models import (
    PRESETS,
    QUANTISED_TYPES,
    GgufFile,
    GgufTensor,
    MlxMode,
    Stored,
    random_model,
    to_gguf,
    to_hugging_face,
    to_mlx,
)
from random_models.folder import write_safetensors
from random_models.gguf_blocks import encode

ROOT = Path(__file__).resolve().parents[1]
SHAPES = ("dense", "moe3", "llama", "yarn")


def written(write: Callable[[Path], object]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "file"))
        return Path(folder, "file").read_bytes()


def gguf() -> Iterator[bytes]:
    """Whole headers with one small tensor, as mutating weights finds nothing."""
    random = np.random.RandomState(0)

    def embedding(kind: str) -> dict[str, GgufTensor]:
        values = random.normal(size=(2, 256)).astype(np.float32)
        return {"token_embd.weight": GgufTensor(kind, encode(values, kind, random))}

    for shape in SHAPES:
        keys = to_gguf(random_model(replace(PRESETS[shape], mtp=shape == "moe3"))).keys
        yield written(GgufFile(keys, embedding("Q4_0")).write)
        keys = {key: value for key, value in keys.items() if not key.startswith("tokenizer.")}
        yield written(GgufFile(keys, embedding("Q4_0")).write)
    for kind in ("F16", "BF16", *QUANTISED_TYPES):
        yield written(GgufFile({"general.alignment": 8}, embedding(kind)).write)
    split = {"split.no": np.uint16(0), "split.count": np.uint16(2), "split.tensors.count": np.int32(2)}
    yield written(GgufFile(split, embedding("Q8_0")).write)


def safetensors() -> Iterator[bytes]:
    models = [random_model(PRESETS[shape]) for shape in SHAPES]
    modes = [MlxMode(3), MlxMode(8, 64), MlxMode(4, 32, "mxfp4"), MlxMode(4, 16, "nvfp4")]
    narrow = random_model(replace(PRESETS["llama"], hidden=64, heads=2, ffn=64, tied=False))
    folders = [to_hugging_face(model, nested=i % 2 == 0) for i, model in enumerate([*models, narrow])]
    for i, folder in enumerate([*folders, *(to_mlx(narrow, mode) for mode in modes)]):
        head = {n: Stored(t.dtype, t.data[:2]) for n, t in folder.tensors.items() if n.startswith("lm_head.")}
        file = written(lambda path, head=head: write_safetensors(path, head, "pt"))  # type: ignore[misc]
        end = 8 + struct.unpack_from("<Q", file)[0]
        index = json.dumps({"weight_map": dict.fromkeys(head, "model.safetensors")}) if i % 3 == 0 else ""
        yield b"\0".join([json.dumps(folder.config).encode(), index.encode(), file[8:end], file[end:]])


def jinja() -> Iterator[bytes]:
    recorded = json.loads((ROOT / "tests/data/text/jinja2.json").read_bytes())
    variables = json.dumps(recorded["variables"], separators=(",", ":"))
    for case in recorded["cases"]:
        yield f"{case['source']}\0{variables}".encode()
    source = (ROOT / "src/chat/built_in_template.cc").read_text()
    for match in re.finditer(r'R"(\w*)\((.*?)\)\1"', source, re.DOTALL):
        yield match[2].encode()


SCHEMAS: list[dict[str, object]] = [
    {
        "type": "object",
        "properties": {"path": {"type": "string"}, "n": {"type": "integer"}},
        "required": ["n"],
    },
    {"properties": {"a": {"anyOf": [{"type": "array"}, {"type": "null"}]}}, "additionalProperties": False},
    {
        "properties": {"a": {"$ref": "#/$defs/t"}},
        "$defs": {"t": {"items": {"$ref": "#/$defs/t"}, "maxItems": 3}},
    },
    {"properties": {"a": {"enum": ["é", 1.5, None]}, "b": {"const": {"c": [True]}}}},
    {"allOf": [{"properties": {"a": {"type": ["boolean", "null"]}}}, {"required": ["a", "b"]}]},
    {
        "type": "array",
        "prefixItems": [{"type": "number", "minimum": -1.5, "exclusiveMaximum": 2e3}],
        "minItems": 1,
    },
    {"oneOf": [{"type": "integer", "minimum": 7, "maximum": 120}, {"type": "string", "format": "date-time"}]},
    {"type": "string", "pattern": r"^(?:[a-fé]{2,3}|\d+\.[^\s\"]?)*\u0041$"},
    {"type": "string", "minLength": 2, "maxLength": 1000000},
]
GRAMMARS = [
    'root ::= "yes" | "no"  # a choice',
    'root ::= term ([-+] term)*\nterm ::= [0-9]{1,3} | "(" root ")"',
    'root ::= (\n  [^\\n"\\x7F] | "\\u00e9" | [\\U0001F600-\\U0001F64F] | .\n)+ "é"? a{2,}\na ::= "a" a |',
    "root ::= <think> !<[42]>*",
]


def grammar() -> Iterator[bytes]:
    walk = b'{"a":[[],1],"n":-7}'
    for source in GRAMMARS:
        yield b"g%s\0(1+2)" % source.encode()
    for schema in SCHEMAS:
        yield b"s%s\0%s" % (json.dumps(schema).encode(), walk)
        yield b"t%s\0<tool_call>\n<function=f>\n<parameter=a>\n[[]]" % json.dumps(schema).encode()


def reply() -> Iterator[bytes]:
    def call(**values: str) -> str:
        parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
        return f"<tool_call>\n<function=read>\n{parameters}</function>\n</tool_call>"

    replies = [
        "<think>\nHm.\n</think>\n\nDone é.",
        f"Use read.\n</think>\n\nLooking.\n\n{call(path='é.c', limit='5')}\n{call(note='None')}",
        f"I need it.\n{call(path=call(any='1.5'))}\n</think>",
        call(rows="[{'k': False, 'v': \"\\n\"}]", limit="7.0").replace("</parameter>\n", "", 1),
        '<tool_call>\n{"name": "read", "arguments": {"limit": "5"}}\n</tool_call>',
    ]
    for text in replies:
        for switches in (0, 1, 16, 17, 49):
            yield bytes([switches, 0]) + text.encode()
    for schema in SCHEMAS[:5]:
        tool = {"type": "function", "function": {"name": "read", "parameters": schema}}
        yield b"\0\2%s\0%s" % (call(a="[[]]", n="1").encode(), json.dumps(tool).encode())


# For each target: its seeds, and the sources whose short string literals make its dictionary.
TARGETS = {
    "gguf": (gguf, ["formats/gguf.cc", "model/config.cc", "text/tokenizer_gguf.cc"]),
    "safetensors": (safetensors, ["formats/*s.cc", "formats/checkpoint.cc", "model/config.cc"]),
    "jinja": (jinja, ["text/jinja/*.cc"]),
    "grammar": (grammar, ["grammar/*.cc"]),
    "reply": (reply, ["chat/reply_parser.cc", "chat/tool_types.cc"]),
}


def dictionary(patterns: list[str]) -> str:
    sources = [path.read_text() for pattern in patterns for path in (ROOT / "src").glob(pattern)]
    words = {word for source in sources for word in re.findall(r'"[!#-\[\]-~]{2,40}"', source)}
    return "".join(f"{word}\n" for word in sorted(words))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("folder", type=Path, help="gets `seeds` and `dictionary`")
    args = parser.parse_args()
    seeds, sources = TARGETS[args.target]
    (args.folder / "seeds").mkdir(parents=True, exist_ok=True)
    for i, seed in enumerate(seeds()):
        (args.folder / "seeds" / f"{i:03}").write_bytes(seed)
    (args.folder / "dictionary").write_text(dictionary(sources))


if __name__ == "__main__":
    main()
