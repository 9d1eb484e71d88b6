#!/usr/bin/env python3
"""Record what tokenizers and jinja2 give, into tests/data/text, for the C++ tests to compare with.

snippets.txt there is the input: one template a line, in which the return symbol stands for a newline.
"""

import json
from collections import Counter
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any

from make_tokenizer import SPLIT, STAND_INS, describe
from text_samples import ADDED, random_text, reference_template, reference_tokenizer

FOLDER = Path(__file__).parent.parent / "tests/data/text"
RUNS = ["A", " ", "\n", "=", "\u5b57", "e\u0301"]
VARIABLES = {
    "word": "h\u00e9llo",
    "numbers": [3, 1, 2],
    "big": 2**64 - 1,
    "user": {"name": "Zo\u00eb", "tags": ["a", "b"], "age": None},
    "schema": {"items": 1},
    "rows": [{"k": {"n": 2}, "on": True}, {"k": {"n": 1}}],
}


def learn_merges(count: int) -> list[list[str]]:
    """Merges from unsplit text, so that a wrong split changes the ids."""
    random = Random(1)
    texts = [random_text(random, added=False) for _ in range(2000)] + [run * 4 for run in RUNS] * 50
    corpus = "".join(texts).replace("\x04", "").encode().decode("latin-1")  # one character for each token
    tokens = [chr(byte).translate(STAND_INS) for byte in range(256)]
    merges = []
    for _ in range(count):
        left, right = Counter(pairwise(corpus)).most_common(1)[0][0]
        corpus = corpus.replace(left + right, chr(len(tokens)))
        merges.append([tokens[ord(left)], tokens[ord(right)]])
        tokens.append("".join(merges[-1]))
    return merges


def small_tokenizer() -> dict[str, Any]:
    """Qwen3.5's tokenizer.json around a small vocabulary that, like SmolLM2's, lacks the byte 04."""
    merges = learn_merges(700)
    letters = [chr(byte).translate(STAND_INS) for byte in range(256) if byte != 4]
    vocab = {token: i for i, token in enumerate(dict.fromkeys([*letters, *map("".join, merges)]))}
    contents: dict[str, Any] = describe(vocab)
    contents["model"]["merges"] = merges
    contents["added_tokens"] = [
        contents["added_tokens"][0] | {"id": i, "content": text, "special": text.endswith("|>")}
        for i, text in enumerate(ADDED, len(vocab))
    ]
    return contents


def record_tokenizers() -> dict[str, Any]:
    file = small_tokenizer()
    split, byte_level = file["pre_tokenizer"]["pretokenizers"]
    older = SPLIT.replace(r"[\p{L}\p{M}]", r"\p{L}").replace(r"\p{M}", "")
    gpt2 = byte_level | {"use_regex": True}
    digits = {"type": "Digits", "individual_digits": True}

    def sequence(*steps: dict[str, Any]) -> dict[str, Any]:
        return {"type": "Sequence", "pretokenizers": steps}

    forms: dict[str, dict[str, Any]] = {
        "qwen35": {"normalizer": {"type": "NFC"}, "pre_tokenizer": sequence(split, byte_level)},
        "qwen2": {"pre_tokenizer": sequence(split | {"pattern": {"Regex": older}}, byte_level)},
        "smollm": {"normalizer": None, "pre_tokenizer": sequence(digits, gpt2)},
        "smollm_resaved": {"normalizer": None, "pre_tokenizer": gpt2},
    }
    random = Random(2)
    texts = ["a  1", ".\x04.", *(random_text(random) for _ in range(150))]
    variants = {}
    for name, stages in forms.items():
        tokenizer = reference_tokenizer(file | stages)
        variants[name] = {"stages": stages, "ids": [list(tokenizer.encode(text).ids) for text in texts]}

    runs = []
    for run in RUNS:
        ids = reference_tokenizer(file).encode(run * 10_000).ids
        runs.append({"text": run, "count": len(ids), "sum": sum(ids)})
    return {"file": file, "texts": texts, "variants": variants, "ten_thousand_repeats": runs}


def record_snippets() -> dict[str, Any]:
    cases = []
    for line in (FOLDER / "snippets.txt").read_text(encoding="utf-8").splitlines():
        source = line.replace("\u23ce", "\n")
        try:
            cases.append({"source": source, "output": reference_template(source).render(VARIABLES)})
        except Exception as error:  # templates fail with Python's own exceptions too
            cases.append({"source": source, "error": type(error).__name__})
    return {"variables": VARIABLES, "cases": cases}


def main() -> None:
    tokens = json.dumps(record_tokenizers(), ensure_ascii=False, separators=(",", ":"))
    (FOLDER / "tokenizers.json").write_text(tokens + "\n", encoding="utf-8")
    (FOLDER / "jinja2.json").write_text(json.dumps(record_snippets(), indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
