#!/usr/bin/env python3
"""Time the encoding of pictures by Quoll and by transformers, at the shape of Qwen3.6-35B-A3B's tower.

The weights are random BF16, and take 0.9 GB of disk. Quoll's time is its metric picture_seconds_total, which
includes decoding and resizing. That of transformers is the tower alone. It needs
`tools/setup-references transformers`.
"""

import argparse
import json
import os
import shlex
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

from comparison import pictures, programs
from comparison.completion import serving
from local_server import Server
from random_models import PRESETS, TOWER_OF_35B, random_model, random_tower, to_hugging_face, with_tower

Size = tuple[int, int]
Times = list[list[float]]  # for each size, the seconds of each repeat


def write_model(folder: Path) -> None:
    """A language model of almost nothing, but as wide as the 35B."""
    model = random_model(replace(PRESETS["dense"], hidden=2048, context=65536))
    with_tower(to_hugging_face(model), random_tower(model.spec.hidden, TOWER_OF_35B)).write(folder)


def encoding_seconds(server: Server) -> float:
    seconds = server.metric("quoll:picture_seconds_total")
    if seconds is None:
        raise programs.ComparisonError("Quoll does not report picture_seconds_total. Rebuild it.")
    return seconds


def time_quoll(folder: Path, sizes: list[Size], args: argparse.Namespace) -> Times:
    flags = ["-t", str(args.threads), "--metrics", "--device", "none", "--image-max-tokens", "16384"]
    with serving(args.quoll, folder, *flags, *shlex.split(args.flags)) as url:
        server = Server(url)

        def seconds(size: Size, seed: int) -> float:
            before = encoding_seconds(server)
            messages = pictures.api_messages([[pictures.image_file(pictures.scene(*size, seed))]])
            server.post("/v1/chat/completions", messages=messages, max_tokens=1)
            return encoding_seconds(server) - before

        seconds(sizes[0], args.repeats)
        return [[seconds(size, seed) for seed in range(args.repeats)] for size in sizes]


def time_transformers(folder: Path, sizes: list[Size], dtype: str, args: argparse.Namespace) -> Times:
    with tempfile.TemporaryDirectory() as work:
        files = [Path(work, f"{i}.png") for i in range(len(sizes))]
        for file, size in zip(files, sizes, strict=True):
            file.write_bytes(pictures.image_file(pictures.scene(*size)))
        script = programs.ROOT / "tools" / "comparison" / "time_tower.py"
        settings = [dtype, str(args.threads), str(args.repeats)]
        output = programs.run(programs.transformers_python(), script, folder, *settings, *files)
    return json.loads(next(line for line in output.splitlines() if line.startswith("[[")))


def print_row(name: str, times: Times) -> None:
    cells = [f"{median(each):.2f} s ({min(each):.2f} to {max(each):.2f})" for each in times]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def size_of(text: str) -> Size:
    width, height = text.split("x")
    return int(width), int(height)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", nargs="+", type=size_of, default=[(640, 480), (1024, 1024)], metavar="WxH")
    parser.add_argument(
        "--types", nargs="*", choices=("float32", "bfloat16"), default=["float32", "bfloat16"]
    )
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the model here, for the next run")
    parser.add_argument("--quoll", type=Path, default=programs.ROOT / "build" / "release" / "quoll")
    parser.add_argument("--flags", default="", help="more of Quoll's flags")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as work:
        folder = args.folder or Path(work)
        if not (folder / "model.safetensors").exists():
            write_model(folder)
        print(f"| Median of {args.repeats} | {' | '.join(f'{w}×{h}' for w, h in args.sizes)} |")
        print("|---" * (len(args.sizes) + 1) + "|")
        try:
            print_row("Quoll", time_quoll(folder, args.sizes, args))
            for dtype in args.types:
                print_row(f"transformers, {dtype}", time_transformers(folder, args.sizes, dtype, args))
        except programs.ComparisonError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
