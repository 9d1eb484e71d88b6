#!/usr/bin/env python3
"""Compare Quoll's next-token probabilities on a model with those of a reference program.

The reference is llama.cpp for a GGUF file, mlx-lm for an MLX folder and transformers for other
safetensors. Exits with 0 within the bound, 1 past it, and 2 if the comparison could not be made.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from comparison.programs import ComparisonError
from comparison.verdict import Settings, compare


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a GGUF file, or a Hugging Face or MLX folder")
    add("--text", type=Path, help="the text that both programs read (default: a built-in sample)")
    add("--tokens", type=count, help="read this many tokens of it at most (default: %(default)s)")
    add("--positions", type=count, help="compare this many of the last positions (default: %(default)s)")
    add("--top", type=count, help="compare this many of the likeliest tokens (default: %(default)s)")
    add("--kv-type", help="of Quoll's keys and values (default: %(default)s)")
    add("--direct", action="store_true", help="run llama.cpp on a GGUF file as it is, with no F32 copy")
    add("--bound", type=float, help="the largest mean KL that passes (default: by the kind of weights)")
    add("--quoll", type=Path, help="the program to test (default: build/release/quoll)")
    parser.set_defaults(**vars(Settings()))
    args = vars(parser.parse_args())
    model, bound = args.pop("model"), args.pop("bound")

    try:
        verdict = compare(model, Settings(**args))
    except (ComparisonError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    if bound is not None:
        verdict = replace(verdict, bound=bound)
    print(verdict)
    return 0 if verdict.passed else 1


if __name__ == "__main__":
    sys.exit(main())
