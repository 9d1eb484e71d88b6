#!/usr/bin/env python3
"""Time prefill and decode through several servers, one after the other, in one run.

Each COMMAND starts a server that speaks llama-server's /completion; --host and --port are added to it.
Times are taken at the client. The first command is compared with the best of the others.

    tools/compare_speed.py "build/release/quoll -m M.gguf -c 4096" "llama-server -m M.gguf -c 4096"
"""

import argparse
import random
import sys
import time
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from local_server import TIMED, Server, exit_on_failure, random_prompt, serving
from small_machine import disk_speed, forget, only_available


@dataclass
class Result:
    command: str
    rates: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # for each kind of work
    hit_rates: dict[str, float] = field(default_factory=dict)  # of a cache of experts, the last time
    ready_seconds: float = 0
    first_token_seconds: float = 0  # from the start, for a prompt of 16 tokens
    peak_bytes: int = 0


def time_completion(server: Server, prompt_tokens: int, new_tokens: int, rng: random.Random) -> float:
    """Seconds for a prompt that the server has not seen."""
    prompt = random_prompt(prompt_tokens, rng)
    start = time.perf_counter()
    timings = server.post("/completion", prompt=prompt, n_predict=new_tokens, **TIMED)["timings"]
    seconds = time.perf_counter() - start
    if (timings["prompt_n"], timings["predicted_n"]) != (prompt_tokens, new_tokens):
        sys.exit(f"The server did other work than it was asked for: {timings}")
    return seconds


def expert_counts(server: Server) -> list[float]:
    """Hits and misses, if the server is a Quoll that reads experts from disk."""
    return [server.metric(f"quoll:expert_disk_{kind}_total") or 0 for kind in ("hits", "misses")]


def measure(result: Result, args: argparse.Namespace, rng: random.Random) -> None:
    def timed(work: str, prompt_tokens: int, new_tokens: int) -> float:
        before = expert_counts(server)
        seconds = time_completion(server, prompt_tokens, new_tokens, rng)
        hits, misses = (now - then for now, then in zip(expert_counts(server), before, strict=True))
        if misses:
            result.hit_rates[work] = hits / (hits + misses)
        return seconds

    if args.cold:
        forget(args.cold)
    with serving(result.command) as server:
        result.ready_seconds = server.ready_seconds
        result.first_token_seconds = result.ready_seconds + time_completion(server, 16, 1, rng)
        time_completion(server, 128, 4, rng)  # touches every expert
        for _ in range(args.repetitions):
            for tokens in args.prompt:
                result.rates[f"prefill {tokens}"].append(tokens / timed(f"prefill {tokens}", tokens, 1))
            first_token = time_completion(server, 2, 1, rng)
            result.rates["decode"].append(args.tokens / (timed("decode", 2, 1 + args.tokens) - first_token))
    result.peak_bytes = server.peak_bytes


def report(results: list[Result]) -> None:
    for result in results:
        print(result.command)
        print(f"  ready in {result.ready_seconds:.1f} s, first token at {result.first_token_seconds:.1f} s")
        print(f"  peak {result.peak_bytes / 1e9:.2f} GB")
        for work, rates in result.rates.items():
            hits = f", hit rate {result.hit_rates[work]:.0%}" if work in result.hit_rates else ""
            print(f"  {work}: {median(rates):.2f} tok/s ({min(rates):.2f} to {max(rates):.2f}){hits}")
    for work, rates in results[0].rates.items() if len(results) > 1 else ():
        ratio = median(rates) / max(median(other.rates[work]) for other in results[1:])
        print(f"The first against the best of the others, {work}: {ratio:.2f}x")


@exit_on_failure()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commands", nargs="+", metavar="COMMAND")
    parser.add_argument("--prompt", type=int, nargs="+", default=[1024], help="tokens to prefill")
    parser.add_argument("--tokens", type=int, default=64, help="tokens to decode")
    parser.add_argument("--repetitions", type=int, default=3, help="in each round; the median of all counts")
    parser.add_argument("--rounds", type=int, default=1, help="more even out a machine whose speed drifts")
    parser.add_argument("--available", type=float, metavar="GB", help="hold all other memory meanwhile")
    parser.add_argument("--cold", type=Path, metavar="FILE", help="drop it from the page cache at each start")
    args = parser.parse_args()

    results, rng = [Result(command) for command in args.commands], random.Random(0)
    with only_available(args.available * 1e9) if args.available else nullcontext():
        for round_number in range(1, args.rounds + 1):
            for result in results:
                print(f"Round {round_number}: {result.command}", file=sys.stderr, flush=True)
                measure(result, args, rng)
    if args.cold:
        print(f"The disk reads {disk_speed(args.cold) / 1e9:.1f} GB/s")
    report(results)


if __name__ == "__main__":
    main()
