"""Times the vision tower of transformers. Runs in that library's own environment.

Usage: time_tower.py MODEL float32|bfloat16 THREADS REPEATS IMAGE...

The last line of the output is JSON: for each image, the seconds of each repeat. Reading and resizing it are
left out.
"""

import json
import sys
import time


def main() -> None:
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor
    from transformers.image_utils import load_image

    folder, dtype, threads, repeats, *files = sys.argv[1:]
    torch.set_num_threads(int(threads))
    tower = AutoModelForImageTextToText.from_pretrained(folder, dtype=getattr(torch, dtype)).model.visual
    processor = AutoProcessor.from_pretrained(folder).image_processor

    def seconds(file: str) -> float:
        inputs = processor(images=[load_image(file)], return_tensors="pt")
        start = time.perf_counter()
        with torch.inference_mode():
            tower(inputs["pixel_values"].to(tower.dtype), grid_thw=inputs["image_grid_thw"])
        return time.perf_counter() - start

    seconds(files[0])  # brings the weights into memory
    print(json.dumps([[seconds(file) for _ in range(int(repeats))] for file in files]))


if __name__ == "__main__":
    main()
