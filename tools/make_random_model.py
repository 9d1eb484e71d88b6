#!/usr/bin/env python3
"""Write a small model with seeded random weights, as a GGUF file, a Hugging Face folder or an MLX folder."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from random_models import PRESETS, MlxMode, Vocabulary, random_model, to_gguf, to_hugging_face, to_mlx
from random_models.retrieval import RETRIEVAL_PRESETS, RetrievalSpec, converted, random_retriever, to_folder
from random_models.tower import random_tower, to_mmproj, with_tower


def write_retriever(spec: RetrievalSpec, output: Path, dtype: str) -> None:
    model = random_retriever(spec)
    if output.suffix != ".gguf":
        to_folder(model, dtype).write(output)
        return
    with tempfile.TemporaryDirectory() as work:
        converted(to_folder(model).write(Path(work)), dtype).write(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=[*PRESETS, *RETRIEVAL_PRESETS])
    parser.add_argument("output", type=Path, help="a name that ends in .gguf, or a folder")
    parser.add_argument("--type", default="F32", help="F32, F16, BF16 or, for GGUF, a type such as Q8_0")
    parser.add_argument(
        "--mlx-bits", type=int, choices=(2, 3, 4, 5, 6, 8), help="write a quantised MLX folder"
    )
    parser.add_argument("--tokenizer", type=Path, help="a tokenizer.json in place of the small built-in one")
    parser.add_argument("--template", type=Path, help="a chat template to go with --tokenizer")
    parser.add_argument("--seed", type=int, help="default: the preset's own")
    parser.add_argument("--mtp", action="store_true", help="add the MTP head; an MLX folder holds none")
    parser.add_argument(
        "--vision", action="store_true", help="add a tower: in the folder, or as mmproj-NAME beside NAME.gguf"
    )
    args = parser.parse_args()
    seed = {} if args.seed is None else {"seed": args.seed}
    if args.preset in RETRIEVAL_PRESETS:
        if args.mlx_bits or args.tokenizer or args.template or args.vision or args.mtp:
            parser.error("an embedder or a reranker takes only --type and --seed")
        try:
            write_retriever(replace(RETRIEVAL_PRESETS[args.preset], **seed), args.output, args.type)
        except ValueError as error:
            parser.error(str(error))
        return
    if args.template and not args.tokenizer:
        parser.error("--template needs --tokenizer")
    if args.vision and PRESETS[args.preset].plain:
        parser.error("--vision needs a preset of Qwen3.5's or Qwen4's kind")
    if args.mtp and (PRESETS[args.preset].plain or args.mlx_bits):
        parser.error("--mtp needs a preset of Qwen3.5's or Qwen4's kind, and does not go with --mlx-bits")

    spec = replace(PRESETS[args.preset], mtp=args.mtp, **seed)
    model = random_model(spec, Vocabulary.read(args.tokenizer, args.template) if args.tokenizer else None)
    if args.output.suffix == ".gguf":
        try:
            to_gguf(model, args.type).write(args.output)
        except ValueError as error:
            parser.error(str(error))
        if args.vision:
            to_mmproj(random_tower(spec.hidden)).write(args.output.with_name("mmproj-" + args.output.name))
        return
    if args.mlx_bits:
        folder = to_mlx(model, MlxMode(args.mlx_bits), args.type)
    else:
        folder = to_hugging_face(model, args.type)
    (with_tower(folder, random_tower(spec.hidden), args.type) if args.vision else folder).write(args.output)


if __name__ == "__main__":
    main()
