#!/usr/bin/env python3
"""Time prefill and decode as one conversation grows, through several servers side by side.

Each LABEL=COMMAND starts a server as in compare_speed.py. All run at once and take turns, so that a change
in the machine's own speed reaches them alike. Times are taken at the client, and the median counts.

    tools/measure_depth.py "Ours=build/release/quoll -m M.gguf" "Theirs=llama-server -m M.gguf -c 40000"
"""

import argparse
import random
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from local_server import Server, exit_on_failure, random_prompt, serving
from quoll_measure.blocks import Lines
from quoll_measure.charts import svg_file

# The end of a prompt that a server may process again, to get back to a saved state.
MOST_REPEATED = 1100


@dataclass
class Series:
    label: str
    client: Server
    prefill: list[tuple[float, float]] = field(default_factory=list)  # depth, and tokens a second
    decode: list[tuple[float, float]] = field(default_factory=list)


def extend(server: Series, prompt: list[int], added: int, new_tokens: int) -> tuple[float, float]:
    """The rates of prefill and decode, for a prompt of which the server has seen all but `added` tokens."""
    reply = server.client.stream(prompt, 1 + new_tokens, cache_prompt=True)
    timings = reply.timings
    if timings.get("predicted_n") != 1 + new_tokens or timings["prompt_n"] > added + MOST_REPEATED:
        raise SystemExit(f"{server.label} did other work than it was asked for: {timings}")
    decoding = reply.events[-1] - reply.events[0]
    return timings["prompt_n"] / (reply.events[0] - reply.sent), new_tokens / decoding if new_tokens else 0


def measure(servers: list[Series], args: argparse.Namespace) -> None:
    rng = random.Random(0)
    prompt: list[int] = []

    def grow(added: int, new_tokens: int) -> list[tuple[float, float]]:
        prompt.extend(random_prompt(added, rng))
        return [extend(server, prompt, added, new_tokens) for server in servers]

    grow(128, 4)  # touches every expert
    prompt.clear()
    for depth in args.depths:
        missing = depth - args.repetitions * args.prompt // 2 - len(prompt)
        if missing > 0:
            grow(missing, 0)
        turns = [grow(args.prompt, args.tokens) for _ in range(args.repetitions)]
        middle = len(prompt) - (args.repetitions - 1) * args.prompt // 2
        for server, rates in zip(servers, zip(*turns, strict=True), strict=True):
            prefill, decode = (median(column) / args.scale for column in zip(*rates, strict=True))
            server.prefill.append((middle, prefill))
            server.decode.append((middle, decode))
            print(
                f"{middle:7} {server.label:24} prefill {prefill:7.2f}, decode {decode:6.2f} tok/s", flush=True
            )


@exit_on_failure()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("servers", nargs="+", metavar="LABEL=COMMAND")
    parser.add_argument("--depths", type=int, nargs="+", default=[0, 8192, 16384, 32768])
    parser.add_argument("--prompt", type=int, default=512, help="tokens that each turn adds")
    parser.add_argument("--tokens", type=int, default=64, help="tokens that each turn decodes")
    parser.add_argument("--repetitions", type=int, default=3, help="turns at each depth")
    parser.add_argument(
        "--scale", type=float, default=1, help="divides the rates, for a model cut to 1/SCALE"
    )
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    if not all("=" in server for server in args.servers):
        parser.error("give each server as LABEL=COMMAND")

    with ExitStack() as running:
        servers = [
            Series(label, running.enter_context(serving(command)))
            for label, command in (server.split("=", 1) for server in args.servers)
        ]
        measure(servers, args)
    if args.chart:
        charts = [
            Lines(
                "Prefill, tokens a second",
                "Tokens of context",
                {server.label: server.prefill for server in servers},
            ),
            Lines(
                "Decode, tokens a second",
                "Tokens of context",
                {server.label: server.decode for server in servers},
            ),
        ]
        args.chart.write_text(svg_file(charts))


if __name__ == "__main__":
    main()
