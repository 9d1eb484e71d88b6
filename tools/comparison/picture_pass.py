"""One forward pass in F32 by transformers over a chat with pictures. Runs in that library's own environment.

Usage: picture_pass.py MODEL CHAT.json OUTPUT.npz

The chat has "messages" and a "reply" of token ids. An image part names its file, and a video part a .npy
file of all its frames, with their "rate".
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from transformers_model import loaded


def processed(folder: str, messages: list[Any]) -> Any:
    from transformers import AutoProcessor
    from transformers.image_utils import load_image

    parts = [part for message in messages for part in message["content"]]
    media: dict[str, Any] = {}
    if images := [load_image(part["file"]) for part in parts if part["type"] == "image"]:
        media["images"] = images
    if videos := [(np.load(part["file"]), part["rate"]) for part in parts if part["type"] == "video"]:
        media["videos"] = [frames for frames, _ in videos]
        media["video_metadata"] = [{"total_num_frames": len(frames), "fps": rate} for frames, rate in videos]
    processor = AutoProcessor.from_pretrained(folder)
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return processor(text=[text], return_tensors="pt", **media)


def main() -> None:
    import torch
    from transformers import AutoModelForImageTextToText

    folder, chat_file, output = sys.argv[1:]
    chat = json.loads(Path(chat_file).read_text())
    inputs = processed(folder, chat["messages"])
    prompt = inputs["input_ids"][0]
    said = torch.tensor([chat["reply"][:-1]], dtype=torch.long)
    tokens = torch.cat([prompt[None], said], dim=1)
    kinds = torch.cat([inputs["mm_token_type_ids"], torch.zeros_like(said)], dim=1)
    grids = {key: inputs[key] for key in ("image_grid_thw", "video_grid_thw") if key in inputs}
    pixels = {key: inputs[key] for key in ("pixel_values", "pixel_values_videos") if key in inputs}

    model = loaded(AutoModelForImageTextToText, folder)
    with torch.no_grad():
        logits = model(input_ids=tokens, mm_token_type_ids=kinds, **grids, **pixels).logits[0]
        positions, _ = model.model.get_rope_index(tokens, kinds, **grids)
    np.savez(
        output,
        prompt=prompt.numpy(),
        positions=positions[:, 0].T.numpy(),
        logprobs=logits[len(prompt) - 1 :].double().log_softmax(-1).numpy(),
    )


if __name__ == "__main__":
    main()
