"""Small seeded random models of the families that Quoll runs, in every container that it reads.

    model = random_model(PRESETS["moe"])
    to_gguf(model, "Q8_0").write(folder / "model.gguf")
    to_hugging_face(model).write(folder / "hf", shards=2)
    to_mlx(model, MlxMode(bits=4)).write(folder / "mlx")

    tower = random_tower(model.spec.hidden)
    to_mmproj(tower).write(folder / "mmproj.gguf")
    with_tower(to_hugging_face(model), tower).write(folder / "hf-with-vision")

Each `to_` function returns the container's contents, which a test may change before writing them.
"""

from .folder import Folder, Stored, read_llama_folder, to_hugging_face
from .gguf_blocks import QUANTISED_TYPES
from .gguf_file import GgufFile, GgufTensor, to_gguf
from .mlx_folder import MlxMode, to_mlx
from .model import PRESETS, Indexer, Model, Spec, Streams, random_model
from .ngrams import Ngrams
from .tower import TOWER_OF_35B, Tower, TowerSpec, random_tower, to_mmproj, with_bundled_tower, with_tower
from .vocabulary import Vocabulary, small_vocabulary

__all__ = [
    "PRESETS",
    "QUANTISED_TYPES",
    "TOWER_OF_35B",
    "Folder",
    "GgufFile",
    "GgufTensor",
    "Indexer",
    "MlxMode",
    "Model",
    "Ngrams",
    "Spec",
    "Stored",
    "Streams",
    "Tower",
    "TowerSpec",
    "Vocabulary",
    "random_model",
    "random_tower",
    "read_llama_folder",
    "small_vocabulary",
    "to_gguf",
    "to_hugging_face",
    "to_mlx",
    "to_mmproj",
    "with_bundled_tower",
    "with_tower",
]
