"""Chats with images and videos, as Quoll and transformers each take them, and the recorded ones."""

import base64
import io
import json
import subprocess
import tempfile
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from random_models import PRESETS, Model, Tower, TowerSpec, random_model, random_tower, small_vocabulary

from . import programs
from .completion import Client, predictions_of
from .predictions import Predictions
from .recorded import PREDICTIONS

Pixels = NDArray[np.uint8]

TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|' + part.type + '_pad|><|vision_end|>' }}"
    "{% endfor %}{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
# Both programs are made to give this reply, so that a near tie cannot part them.
REPLY = [small_vocabulary().ids()["a"]] * 6
PADS = [small_vocabulary().ids()[f"<|{kind}_pad|>"] for kind in ("image", "video")]


def scene(width: int, height: int, seed: int = 0) -> Pixels:
    """Slopes, hard edges and grain, which no turn or mirror leaves alike. The same on any machine."""
    rng = np.random.RandomState(seed)
    y, x = np.mgrid[:height, :width][..., None]
    tiles = rng.randint(0, 160, (5, 7, 3))[y[..., 0] * 5 // height, x[..., 0] * 7 // width]
    slopes = (x * rng.randint(1, 4, 3) + y * rng.randint(1, 4, 3)) % 64
    return (tiles + slopes + rng.randint(0, 32, (height, width, 3))).astype(np.uint8)


def image_file(image: Pixels | Image.Image, format: str = "PNG", **options: Any) -> bytes:
    out = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(out, format, **options)
    return out.getvalue()


def video_file(frames: Pixels, rate: float, options: str = "-c:v png -f mov") -> bytes:
    """`options` are ffmpeg's, for the output. The default loses nothing."""
    _, height, width, _ = frames.shape
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {rate} -i -"
    with tempfile.TemporaryDirectory() as work:
        file = Path(work, "video")
        command = ["ffmpeg", "-v", "error", *source.split(), *options.split(), str(file)]
        subprocess.run(command, input=frames.tobytes(), check=True)
        return file.read_bytes()


def data_address(file: bytes, media_type: str = "image/png") -> str:
    return f"data:{media_type};base64,{base64.b64encode(file).decode()}"


@dataclass(frozen=True)
class Video:
    frames: Pixels
    rate: float
    file: bytes | None = None  # which decodes to those frames; none: one is written when it is needed


def clip(width: int, height: int, frames: int, rate: float) -> Video:
    return Video(np.stack([scene(width, height, seed) for seed in range(frames)]), rate)


Part = str | bytes | Video  # text, an image's file or a video
Chat = list[list[Part]]  # the user's and the assistant's turns, in turn


def _messages(contents: list[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    return [{"role": "assistant" if i % 2 else "user", "content": parts} for i, parts in enumerate(contents)]


def _api_part(part: Part) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, bytes):
        return {"type": "image_url", "image_url": {"url": data_address(part)}}
    file = part.file or video_file(part.frames, part.rate)
    return {"type": "video_url", "video_url": {"url": data_address(file, "video/mp4")}}


def api_messages(chat: Chat) -> list[dict[str, Any]]:
    """For /v1/chat/completions."""
    return _messages([[_api_part(part) for part in turn] for turn in chat])


def ask(client: Client, chat: Chat, **fields: Any) -> tuple[Predictions, dict[str, Any]]:
    """What Quoll or llama-server predicts before each token of REPLY, and the reply's `usage`."""
    body = {
        "messages": api_messages(chat),
        "max_tokens": len(REPLY),
        "temperature": 0,
        "logit_bias": [[REPLY[0], 1000]],  # which does not change what is reported
        "logprobs": True,
        "top_logprobs": small_vocabulary().size(),
    }
    reply = client.post("/v1/chat/completions", body | fields)
    return predictions_of(reply["choices"][0]["logprobs"]["content"]), reply["usage"]


@dataclass(frozen=True)
class Seen:
    """What transformers makes of a chat."""

    prompt: list[int]
    positions: list[list[int]]  # time, row and column, for the prompt and all but the last token of REPLY
    logprobs: NDArray[np.floating]  # of the whole vocabulary, before each token of REPLY

    def predictions(self) -> Predictions:
        ids = np.argsort(-self.logprobs, axis=1)
        return Predictions(ids, np.take_along_axis(self.logprobs, ids, axis=1))


def _read(file: Path) -> Seen:
    with np.load(file) as arrays:
        return Seen(arrays["prompt"].tolist(), arrays["positions"].tolist(), arrays["logprobs"])


def _reference_part(part: Part, file: Path) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, bytes):
        file.write_bytes(part)
        return {"type": "image", "file": str(file)}
    np.save(file, part.frames)
    return {"type": "video", "file": f"{file}.npy", "rate": part.rate}


def transformers(folder: Path, chat: Chat) -> Seen:
    with tempfile.TemporaryDirectory() as work:
        contents = [
            [_reference_part(part, Path(work, f"{i}-{j}")) for j, part in enumerate(turn)]
            for i, turn in enumerate(chat)
        ]
        chat_file, output = Path(work, "chat.json"), Path(work, "output.npz")
        chat_file.write_text(json.dumps({"messages": _messages(contents), "reply": REPLY}))
        script = Path(__file__).with_name("picture_pass.py")
        programs.run(programs.transformers_python(), script, folder, chat_file, output)
        return _read(output)


def seeing_model(preset: str = "dense", spec: TowerSpec | None = None) -> tuple[Model, Tower]:
    model = random_model(PRESETS[preset], small_vocabulary(template=TEMPLATE))
    return model, random_tower(model.spec.hidden, spec)


def seeing_qwen4() -> tuple[Model, Tower]:
    """Every cell gets one embedding, since rounding in a tower would change some choices of blocks."""
    model, tower = seeing_model("qwen4")
    tower.weights["merger.linear_fc2.weight"][:] = 0
    return model, tower


def recorded_chats() -> dict[str, Chat]:
    """For seeing_model()."""

    def png(width: int, height: int) -> bytes:
        return image_file(scene(width, height))

    return {
        # Not resized, and with more patches than the tower takes at once.
        "image": [["Hello", png(640, 480), "what is it"]],
        # One that shrinks a little, and one that grows to a size which the order of the rounding decides.
        "images": [[png(333, 500), " and ", png(239, 239)], ["Hello"], ["what is between"]],
        # Five frames are read, so the last is repeated.
        "video": [[clip(100, 70, frames=27, rate=10), "what is it"]],
        # Frames smaller than a cell, and fewer than the least that is read of a longer video.
        "both": [[png(90, 700), "Hello", clip(50, 20, frames=3, rate=25), clip(64, 96, frames=9, rate=3)]],
    }


def save(name: str, seen: Seen) -> None:
    np.savez_compressed(
        PREDICTIONS / f"vision-{name}.npz",
        prompt=np.array(seen.prompt, np.uint16),
        positions=np.array(seen.positions, np.uint16),
        logprobs=seen.logprobs.astype(np.float32),
    )


def save_positions(seen: Seen) -> None:
    """For the C++ tests: where each picture lies, its rows and columns, and every token's position."""
    placed, first = [], 0
    for is_pad, run in groupby(seen.prompt, lambda token: token in PADS):
        count = len(list(run))
        if is_pad:
            _, rows, cols = np.ptp(seen.positions[first : first + count], axis=0).tolist()
            placed.append({"first": first, "rows": rows + 1, "cols": cols + 1})
        first += count
    contents = {"pictures": placed, "positions": seen.positions}
    (PREDICTIONS / "positions.json").write_text(json.dumps(contents, separators=(",", ":")) + "\n")


def load(name: str) -> Seen:
    return _read(PREDICTIONS / f"vision-{name}.npz")
