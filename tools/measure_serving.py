#!/usr/bin/env python3
"""Time concurrent streams and the prompt cache, from the client.

COMMAND starts Quoll; --host and --port are added to it, and its disk cache goes to a temporary folder.

    tools/measure_serving.py "build/release/quoll -m M.gguf -c 16384"
"""

import argparse
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median

from local_server import Server, Stream, exit_on_failure, random_prompt, serving


def step_seconds(reply: Stream) -> float:
    return median(b - a for a, b in pairwise(reply.arrivals))


def decode_rate(server: Server, streams: int, new_tokens: int, rng: random.Random) -> float:
    """Tokens a second of all streams together, while all of them are decoding."""
    prompts = [random_prompt(8, rng) for _ in range(streams)]
    with ThreadPoolExecutor(streams) as clients:
        results = list(clients.map(lambda prompt: server.stream(prompt, new_tokens, False), prompts))
    start, end = max(one.arrivals[0] for one in results), min(one.arrivals[-1] for one in results)
    if end <= start:
        sys.exit("The streams did not overlap. Raise --tokens, or the server's --parallel.")
    # Each stream's own rate, since tokens of one pass arrive a little apart.
    shared = [[at for at in one.arrivals if start <= at <= end] for one in results]
    return sum((len(times) - 1) / (times[-1] - times[0]) for times in shared)


def resume(server: Server, prompt: list[int], new_tokens: int) -> Stream:
    result = server.stream(prompt, new_tokens, True)
    if (cached := result.timings.get("cache_n", 0)) != len(prompt) - 1:
        sys.exit(f"Only {cached} of the prompt's {len(prompt)} tokens were cached.")
    return result


def forget_pages(files: list[Path]) -> None:
    """Makes the next reading come from the disk, where the system allows that."""
    for path in files if hasattr(os, "posix_fadvise") else []:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_reading(files: list[Path]) -> float:
    buffer = bytearray(1 << 20)
    forget_pages(files)
    start = time.perf_counter()
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return time.perf_counter() - start


def measure_running(server: Server, prompt: list[int], args: argparse.Namespace, rng: random.Random) -> None:
    server.stream(random_prompt(128, rng), 4, False)  # touches every expert
    rates = [
        [decode_rate(server, n, args.tokens, rng) for n in (1, args.streams)] for _ in range(args.repetitions)
    ]
    one, many = (median(column) for column in zip(*rates, strict=True))
    print(
        f"one stream {one:.2f} tok/s, {args.streams} streams {many:.2f} tok/s: {many / one:.2f}x", flush=True
    )

    cold = server.stream(prompt, 8, True)
    warm = [resume(server, prompt, 8) for _ in range(args.repetitions)]
    times = ", ".join(f"{1000 * one.first_token:.0f}" for one in warm)
    print(f"first token after {len(prompt)}: cold {cold.first_token:.2f} s, cached {times} ms")
    print(f"a decode step there {1000 * median(step_seconds(one) for one in warm):.0f} ms", flush=True)


@exit_on_failure()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", metavar="COMMAND")
    parser.add_argument("--prompt", type=int, default=8192, help="tokens of the cached prompt")
    parser.add_argument("--tokens", type=int, default=48, help="tokens that each stream decodes")
    parser.add_argument("--streams", type=int, default=4)
    parser.add_argument("--repetitions", type=int, default=3, help="the median counts")
    parser.add_argument("--folder", help="where the temporary folder goes; choose a real disk")
    args = parser.parse_args()

    rng = random.Random(0)
    prompt = random_prompt(args.prompt, rng)
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        with serving(args.command, cache_dir=folder) as server:
            measure_running(server, prompt, args, rng)
        print(f"peak {server.peak_bytes / 1e9:.2f} GB", flush=True)

        files = [*Path(folder).glob("*.page"), *Path(folder).glob(f"*-{args.prompt - 1}.state")]
        size, reading = sum(path.stat().st_size for path in files), time_reading(files)
        with serving(args.command, cache_dir=folder) as server:
            forget_pages(files)
            resumed = resume(server, prompt, 2).first_token
        print(f"after a restart {resumed:.2f} s; reading its {size / 1e6:.0f} MB alone {reading:.2f} s")


if __name__ == "__main__":
    main()
