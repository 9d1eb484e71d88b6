"""The dimensions of published models."""

from dataclasses import replace

from .model import Indexer, Spec, Streams
from .ngrams import Ngrams

FAMILY = Spec(head_dim=256, key_heads=16, delta_dim=128, context=262144, rope_base=1e7)
SHAPES = {
    "35B-A3B": replace(
        FAMILY, hidden=2048, layers=40, heads=16, kv_heads=2, value_heads=32, ffn=512, experts=256,
        experts_used=8, expert_ffn=512,
    ),
    "27B": replace(FAMILY, hidden=5120, layers=64, heads=24, kv_heads=4, value_heads=48, ffn=17408),
    "4B": replace(FAMILY, hidden=2560, layers=32, heads=16, kv_heads=4, value_heads=32, ffn=9216, tied=True),
    "0.8B": replace(FAMILY, hidden=1024, layers=24, heads=8, kv_heads=2, value_heads=16, ffn=3584, tied=True),
}  # fmt: skip
SHAPES["Qwen4-35B-A3B"] = replace(
    SHAPES["35B-A3B"],
    streams=Streams(4, 256),
    indexer=Indexer(4, 128, 2048, 4),
    ngrams=Ngrams(row=128, least_rows=10_000_000, rows_multiple=128, shards=128, seed=1234),
    sigmoid_gate=True,
)
ROWS = 248320  # of the embedding table and the head
