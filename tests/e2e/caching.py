"""What the tests of the prompt cache and of the memory plan share."""

import random
import string
from dataclasses import replace

from random_models import Spec, random_model, to_gguf
from random_models.vocabulary import small_vocabulary

# Puppets ignore what they have read, so only random weights can show that a state was restored whole.
SMALL_HYBRID = Spec(hidden=64, layers=2, attention_interval=2, heads=1, kv_heads=1, head_dim=32, ffn=64,
                    context=65536)  # fmt: skip


def write_model(path, **changes):
    """A hybrid model with the built-in template."""
    return to_gguf(random_model(replace(SMALL_HYBRID, **changes), small_vocabulary(template=None))).write(
        path
    )


def text(length, seed):
    """About one token for each letter."""
    return "".join(random.Random(seed).choices(string.ascii_uppercase + string.digits, k=length))


def tokens(length, seed):
    return random.Random(seed).choices(range(200), k=length)


def complete(server, prompt, **fields):
    """The number of cached tokens, and the reply with its probabilities."""
    fields = {"n_predict": 4, "n_probs": 5, "temperature": 0, "ignore_eos": True} | fields
    reply = server.post("/completion", prompt=prompt, **fields)
    return reply["timings"]["cache_n"], reply["completion_probabilities"]


def metric(server, name):
    lines = server.send("GET", "/metrics").body.decode().splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"quoll:{name} "))
