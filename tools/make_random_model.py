#!/usr/bin/env python3
"""Write a small model with seeded random weights, as a GGUF file, a Hugging Face folder or an MLX folder."""

import argparse
from dataclasses import replace
from pathlib import Path

from random_models import PRESETS, MlxMode, Vocabulary, random_model, to_gguf, to_hugging_face, to_mlx


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("output", type=Path, help="a name that ends in .gguf, or a folder")
    parser.add_argument("--type", default="F32", help="F32, F16, BF16 or, for GGUF, a type such as Q8_0")
    parser.add_argument(
        "--mlx-bits", type=int, choices=(2, 3, 4, 5, 6, 8), help="write a quantised MLX folder"
    )
    parser.add_argument("--tokenizer", type=Path, help="a tokenizer.json in place of the small built-in one")
    parser.add_argument("--template", type=Path, help="a chat template to go with --tokenizer")
    parser.add_argument("--seed", type=int, help="default: the preset's own")
    args = parser.parse_args()
    if args.template and not args.tokenizer:
        parser.error("--template needs --tokenizer")

    spec = PRESETS[args.preset] if args.seed is None else replace(PRESETS[args.preset], seed=args.seed)
    model = random_model(spec, Vocabulary.read(args.tokenizer, args.template) if args.tokenizer else None)
    if args.output.suffix == ".gguf":
        to_gguf(model, args.type).write(args.output)
    elif args.mlx_bits:
        to_mlx(model, MlxMode(args.mlx_bits), args.type).write(args.output)
    else:
        to_hugging_face(model, args.type).write(args.output)


if __name__ == "__main__":
    main()
