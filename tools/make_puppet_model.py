#!/usr/bin/env python3
"""Write a tiny Qwen3.5 GGUF whose weights make it say what a script tells it to.

Any correct engine gives the scripted reply, so real clients and the tool-call parser can be tested
through the unmodified server. The script maps a cue to a reply; the last cue in the prompt wins:

    {"": "No cue seen.", "Zebra": "Hmm.\\n</think>\\n\\nStripes.", "<tool_response>": "Done."}

A cue is a capitalised ASCII word or a special token. What precedes "\\n</think>\\n\\n" is said only
when thinking is on; a reply that opens with "<think>" is a thought that is never closed.
A reply's characters beyond U+FFFF, such as emoji, are said one byte at a time.
With --mmproj it sees: a red, green or blue part of a picture is the cue "Red", "Green" or "Blue".
Prompts cost about one token a byte. Needs numpy and gguf.
"""

import argparse
import json
import random
import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import gguf
import numpy as np

from random_models import GgufFile
from random_models.tower import PATCH, Tower, TowerSpec, to_mmproj, tower_draws

CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>",
           "<|image_pad|>", "<|video_pad|>"]  # fmt: skip
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
EMOJI = "[\U00010000-\U0010ffff]"
END_OF_THOUGHT = "\n</think>\n\n"
# Where things live in the residual stream. A token's code is two one-hot digits in base 64.
HIDDEN, CURRENT, PREVIOUS, NEXT, CUE_OF_TOKEN, LAST_CUE, ONE = 512, 0, 128, 256, 384, 447, 511
MAX_CUES, VOCAB = 63, 4096
COLOURS = ["Red", "Green", "Blue"]

Tensors = dict[str, np.ndarray]


class Vocabulary:
    """Every byte, the special tokens, the cue words and the pieces that replies are cut into."""

    def __init__(self) -> None:
        shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
        hidden = [b for b in range(256) if b not in shown]
        self.letters = {b: chr(b) for b in shown} | {b: chr(256 + i) for i, b in enumerate(hidden)}
        self.ids = {text: i for i, text in enumerate([*self.letters.values(), *CONTROL, *TAGS])}
        self.merges = ["Ċ Ċ"]  # a blank line is one token, as in the real vocabulary
        self.piece(b"\n\n")

    def piece(self, raw: bytes) -> int:
        return self.ids.setdefault("".join(self.letters[b] for b in raw), len(self.ids))

    def word(self, text: str) -> int:
        """A token that the tokenizer itself produces from this text."""
        if text not in self.ids:
            for end in range(2, len(text) + 1):
                self.piece(text[:end].encode())
                if (merge := f"{text[: end - 1]} {text[end - 1]}") not in self.merges:
                    self.merges.append(merge)
        return self.ids[text]

    def survives(self, word: str) -> bool:
        """Whether BPE joins the whole word; another cue's merges can cut across it."""
        parts = list(word)
        while known := [m for m in self.merges if m in map(" ".join, pairwise(parts))]:
            at = list(map(" ".join, pairwise(parts))).index(known[0])
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        return len(parts) == 1 or word in CONTROL + TAGS

    def metadata(self, template: str | None) -> dict[str, object]:
        kinds = [3 if t in CONTROL else 4 if t in TAGS else 1 for t in self.ids]
        unused = [f"[PAD{i}]" for i in range(len(self.ids), VOCAB)]
        keys = {"model": "gpt2", "pre": "qwen35", "tokens": [*self.ids, *unused], "merges": self.merges,
                "token_type": kinds + [5] * len(unused), "eos_token_id": self.ids["<|im_end|>"]}  # fmt: skip
        metadata = {f"tokenizer.ggml.{k}": v for k, v in keys.items()}
        return metadata if template is None else metadata | {"tokenizer.chat_template": template}


def cut(text: str, rng: random.Random) -> list[bytes]:
    """Tags whole, emoji by the byte, other text in pieces of a few bytes that may end inside a character."""
    pieces = []
    for part in re.split(f"({'|'.join(TAGS)}|{EMOJI})", text):
        raw = part.encode()
        while raw:
            size = len(raw) if part in TAGS else 1 if re.fullmatch(EMOJI, part) else rng.randint(3, 9)
            pieces.append(raw[:size])
            raw = raw[size:]
    return pieces


def transitions(reply: str, vocabulary: Vocabulary, cutting: int) -> dict[tuple[int, int], int]:
    """The next token for each pair of tokens, under a cutting in which no pair has two successors."""
    thought, _, answer = reply.rpartition(END_OF_THOUGHT)
    for seed in range(1000 * cutting, 1000 * (cutting + 1)):
        rng = random.Random(seed)
        path = [b"<think>", b"\n", *cut(thought + "\n", rng), b"</think>", b"\n\n", *cut(answer, rng)]
        if reply.startswith("<think>"):
            path = [b"<think>", b"\n", *cut(reply.removeprefix("<think>"), rng)]
        steps = dict(zip(pairwise(path), [*path[2:], b"<|im_end|>"], strict=True))
        if len(steps) == len(path) - 1:
            token = vocabulary.piece
            return {(token(a), token(b)): token(c) for (a, b), c in steps.items()}
    raise SystemExit(f"This reply repeats itself too much for a puppet: {reply[:60]!r}")


def code(token: int, offset: int) -> list[int]:
    return [offset + token % 64, offset + 64 + token // 64]


def blank_model(neurons: int, head: int) -> Tensors:
    """Three DeltaNet layers and one attention layer that leave the residual stream as it is."""
    shared = {"ffn_gate": (neurons, HIDDEN), "ffn_up": (neurons, HIDDEN), "ffn_down": (HIDDEN, neurons),
              "attn_norm": (HIDDEN,), "post_attention_norm": (HIDDEN,)}  # fmt: skip
    delta = {"attn_qkv": (768, HIDDEN), "attn_gate": (256, HIDDEN), "ssm_conv1d": (768, 4),
             "ssm_norm": (128,), "ssm_alpha": (2, HIDDEN), "ssm_beta": (2, HIDDEN),
             "ssm_out": (HIDDEN, 256)}  # fmt: skip
    attention = {"attn_q": (4 * head, HIDDEN), "attn_k": (head, HIDDEN), "attn_v": (head, HIDDEN),
                 "attn_output": (HIDDEN, 2 * head), "attn_q_norm": (head,),
                 "attn_k_norm": (head,)}  # fmt: skip
    shapes = {"token_embd": (VOCAB, HIDDEN), "output_norm": (HIDDEN,), "output": (VOCAB, HIDDEN)}
    for i in range(4):
        shapes |= {f"blk.{i}.{k}": v for k, v in (shared | (attention if i == 3 else delta)).items()}
    model = {f"{k}.weight": np.full(v, "norm" in k, np.float32) for k, v in shapes.items()}
    for i in range(3):
        model[f"blk.{i}.ssm_a"] = np.full(2, -1e-9, np.float32)  # no decay
        model[f"blk.{i}.ssm_dt.bias"] = np.zeros(2, np.float32)
    for token in range(VOCAB):
        model["token_embd.weight"][token, [*code(token, CURRENT), ONE]] = 1
    return model


def wire_memory(model: Tensors, cues: list[int]) -> None:
    """Layer 0: value head 0 recalls the previous token, value head 1 the last cue."""
    qkv, conv, beta, out = (
        model[f"blk.0.{n}.weight"] for n in ("attn_qkv", "ssm_conv1d", "ssm_beta", "ssm_out")
    )
    qkv[0:512:128, ONE] = 1  # q and k are the same for every token, so a write replaces the state
    conv[:, 3], conv[512:640] = 1, [0, 0, 1, 0]
    qkv[512:640, CURRENT : CURRENT + 128] = np.eye(128)
    qkv[640 : 640 + MAX_CUES, CUE_OF_TOKEN:LAST_CUE] = np.eye(MAX_CUES)
    beta[:, ONE], beta[1, CUE_OF_TOKEN:LAST_CUE] = [3, -3], 6  # head 1 is written by cues alone
    for i, token in enumerate(cues):
        model["token_embd.weight"][token, CUE_OF_TOKEN + i] = 1
    gate = np.sqrt(HIDDEN / 3)  # the normed ONE of a token that is no cue
    model["blk.0.attn_gate.weight"][:, ONE] = 1
    out[PREVIOUS : PREVIOUS + 128, :128] = np.eye(128) / (gate * 8)
    out[LAST_CUE : LAST_CUE + MAX_CUES, 128 : 128 + MAX_CUES] = np.eye(MAX_CUES) / (gate * np.sqrt(128))


def puppet(
    script: dict[str, str], template: str | None = None, head: int = 64, cutting: int = 0
) -> tuple[dict[str, object], Tensors]:
    """Metadata and tensors. The attention heads are small so that long prompts stay cheap.

    Each `cutting` cuts the replies into other tokens.
    """
    vocabulary, cues = Vocabulary(), [cue for cue in script if cue]
    cue_tokens = [vocabulary.word(cue) for cue in cues]
    if clashing := [cue for cue in cues if not vocabulary.survives(cue)]:
        raise SystemExit(
            f"The tokenizer would cut {clashing} apart. Capitalise each cue, or choose other words."
        )
    rules = [
        (cue, *rule)
        for cue, reply in script.items()
        for rule in transitions(reply, vocabulary, cutting).items()
    ]
    if len(cues) > MAX_CUES or len(vocabulary.ids) > VOCAB:
        raise SystemExit(f"A puppet holds at most {MAX_CUES} cues and {VOCAB} tokens.")
    neurons = len(rules) // 256 * 256 + 256
    model = blank_model(neurons, head)
    wire_memory(model, cue_tokens)
    gate, up, down = (model[f"blk.0.ffn_{n}.weight"] for n in ("gate", "up", "down"))
    for i, (cue, (previous, current), successor) in enumerate(rules):  # a neuron fires on a full match only
        gate[i, code(previous, PREVIOUS) + code(current, CURRENT)] = 4
        gate[i, ONE] = -4 * (4.4 if cue else 3.4)
        gate[i, LAST_CUE + cues.index(cue) if cue else slice(LAST_CUE, ONE)] = 4 if cue else -4
        up[i, ONE], down[code(successor, NEXT), i] = 1, 1
    for token in range(VOCAB):
        model["output.weight"][token, code(token, NEXT)] = 2
    model["output.weight"][vocabulary.ids["<|im_end|>"], ONE] = 3  # off the script, it stops
    shape = {
        "block_count": 4, "context_length": 262144, "embedding_length": HIDDEN,
        "feed_forward_length": neurons,
        "attention.head_count": 2, "attention.head_count_kv": 1, "attention.key_length": head,
        "attention.value_length": head, "attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e7,
        "rope.dimension_sections": [11, 11, 10, 0], "rope.dimension_count": 64, "full_attention_interval": 4,
        "ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 2, "ssm.time_step_rank": 2,
        "ssm.inner_size": 256,
    }  # fmt: skip
    keys = {"general.architecture": "qwen35"} | {f"qwen35.{k}": v for k, v in shape.items()}
    return keys | vocabulary.metadata(template), model


def mmproj(script: dict[str, str]) -> GgufFile:
    """A tower for the puppet of this script. A cell whose first patch has a cue's colour becomes that cue."""
    spec = TowerSpec(width=64, heads=1, ffn=16, blocks=1, grid=2)
    weights = {draw.name: np.zeros(draw.shape, np.float32) for draw in tower_draws(spec, HIDDEN)}
    # Two large constants fix the norm's mean and deviation, so it passes each colour's lead over the others.
    weights["patch_embed.proj.weight"][:3] = (1.5 * np.eye(3) - 0.5)[..., None, None, None] / (2 * PATCH**2)
    weights["patch_embed.proj.bias"][3:5] = [64, -64]
    weights["merger.norm.weight"][:3] = 64 * np.sqrt(2 / spec.width)
    up, down = weights["merger.linear_fc1.weight"], weights["merger.linear_fc2.weight"]
    for i, cue in enumerate(cue for cue in script if cue):
        if cue in COLOURS:  # a step at a lead of 1.2 out of 2, as the difference of two ramps
            ramps = [2 * COLOURS.index(cue), 2 * COLOURS.index(cue) + 1]
            up[ramps, COLOURS.index(cue)] = 64
            weights["merger.linear_fc1.bias"][ramps] = [-76, -77]
            down[CUE_OF_TOKEN + i, ramps] = [1, -1]
    weights["merger.linear_fc2.bias"][[*code(Vocabulary().ids["<|image_pad|>"], CURRENT), ONE]] = 1
    return to_mmproj(Tower(spec, HIDDEN, weights))


def write(path: Path, metadata: dict[str, object], model: Tensors) -> None:
    writer = gguf.GGUFWriter(path, str(metadata["general.architecture"]))
    add: dict[type, Callable[..., None]] = {
        str: writer.add_string, int: writer.add_uint32, float: writer.add_float32,
        bool: writer.add_bool, list: writer.add_array,
    }  # fmt: skip
    for key, value in metadata.items():
        if key != "general.architecture":
            add[type(value)](key, value)
    for name, tensor in model.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("script", type=Path, help="JSON object from cue to reply")
    parser.add_argument("--template", type=Path, help="a chat template to embed, in place of Quoll's own")
    parser.add_argument("--mmproj", type=Path, help="also write a vision tower to this file")
    args = parser.parse_args()
    template = args.template.read_text(encoding="utf-8") if args.template else None
    script = json.loads(args.script.read_text(encoding="utf-8-sig"))
    write(args.output, *puppet(script, template))
    if args.mmproj:
        mmproj(script).write(args.mmproj)


if __name__ == "__main__":
    main()
