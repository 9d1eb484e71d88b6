#!/usr/bin/env python3
"""Check that an agent calls the same function whatever type its keys and values have.

A seeded agent session is cut before each of its last calls. Histories at which the model calls a function
with f16 keys and values are then replayed with each other type. COMMAND starts Quoll; -ctk, -ctv, --host and
--port are added to it. The exit status is 1 if q8_0 agrees at fewer than 95 % of the histories.

    tools/measure_kv_calls.py "build/release/quoll -m M.gguf -c 33000" --tokens 32000
"""

import argparse
import random
import re
import sys

from local_server import Server, exit_on_failure, serving

# A function, its parameter, and ways to ask for it.
FUNCTIONS = [
    ("read_file", "path", ["Show me {}.", "What does {} say?", "Open {}."]),
    ("run_tests", "target", ["Run the tests of {}.", "Does {} pass its tests?", "Check that {} works."]),
    ("search", "word", ["Where is {} used?", "Find {}.", "Look for mentions of {}."]),
    ("remove_file", "path", ["Delete {}.", "We no longer need {}.", "Get rid of {}."]),
]
WORDS = ["cache", "parser", "socket", "queue", "token", "report", "config", "worker", "index", "account"]
SYSTEM = (
    "<|im_start|>system\nYou are a coding agent. Answer each request by calling one of these functions: "
    + ", ".join(f"{name}({parameter})" for name, parameter, _ in FUNCTIONS)
    + ".<|im_end|>\n"
)


def turn(rng: random.Random) -> tuple[str, str]:
    """A request, and then its call, result and answer, in Qwen's format."""
    name, parameter, wordings = rng.choice(FUNCTIONS)
    file = "{}_{}.py".format(*rng.sample(WORDS, 2))
    lines = ["{}.{} = {}".format(*rng.sample(WORDS, 2), rng.randrange(100)) for _ in range(rng.randint(1, 5))]
    result = "\n".join(lines)
    return (
        f"<|im_start|>user\n{rng.choice(wordings).format(file)}<|im_end|>\n<|im_start|>assistant\n",
        f"<tool_call>\n<function={name}>\n<parameter={parameter}>\n{file}\n</parameter>\n</function>\n"
        f"</tool_call><|im_end|>\n<|im_start|>user\n<tool_response>\n{result}\n</tool_response><|im_end|>\n"
        "<|im_start|>assistant\nDone.<|im_end|>\n",
    )


def histories(server: Server, tokens: int, count: int, seed: int) -> list[list[int]]:
    """The `count` longest prefixes of one session that end where a call is due, shortest first."""

    def encode(text: str) -> list[int]:
        return server.post("/tokenize", content=text, parse_special=True)["tokens"]

    rng, session = random.Random(seed), encode(SYSTEM)
    ends: list[int] = []
    while True:
        request, rest = map(encode, turn(rng))
        if len(session) + len(request) > tokens:
            return [session[:end] for end in ends[-count:]]
        ends.append(len(session) + len(request))
        session += request + rest


def called(server: Server, history: list[int], reply_tokens: int) -> str | None:
    fields = {"temperature": 0, "n_predict": reply_tokens, "stop": ["<parameter"]}
    match = re.search(r"<function=(\w+)>", server.post("/completion", prompt=history, **fields)["content"])
    return match[1] if match else None


@exit_on_failure()
def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command")
    parser.add_argument("--tokens", type=int, default=32000, help="of the longest history")
    parser.add_argument("--histories", type=int, default=20)
    parser.add_argument("--reply-tokens", type=int, default=512, help="within which the call must come")
    parser.add_argument(
        "--types", nargs="+", default=["q8_0", "q8_0/q4_0", "q4_0"], help="TYPE or KEYS/VALUES"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    def command(types: str) -> str:
        keys, _, values = types.partition("/")
        return f"{args.command} -ctk {keys} -ctv {values or keys}"

    with serving(command("f16")) as server:
        cuts = histories(server, args.tokens, args.histories, args.seed)
        calls = [(history, name) for history in cuts if (name := called(server, history, args.reply_tokens))]
    if not calls:
        sys.exit("With f16 the model calls no function. Raise --tokens or --reply-tokens.")
    print(
        f"f16: {len(calls)} of {len(cuts)} histories of {len(cuts[0])} to {len(cuts[-1])} tokens end in a "
        f"call, to {len({name for _, name in calls})} different functions",
        flush=True,
    )

    passed = True
    for types in args.types:
        with serving(command(types)) as server:
            names = [called(server, history, args.reply_tokens) for history, _ in calls]
        same = sum(name == expected for name, (_, expected) in zip(names, calls, strict=True))
        print(f"{types}: {same} of {len(calls)} call the same function, {names.count(None)} none", flush=True)
        passed &= types != "q8_0" or 20 * same >= 19 * len(calls)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
