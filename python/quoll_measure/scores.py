"""The score in a model's answer. An answer that could mean two scores has none."""

from __future__ import annotations

import math
import re

NUMBER = r"(?<![\w.])[-+−]?(?:\d+(?:\.\d+|,\d{1,2}(?![\d,]))?|\.\d+)(?!\w|\.\d)"
OUT_OF = r"\s*(?:/|out of)\s*\d+(?:\.\d+)?"
# "on a scale of 1 to 10" and "(0-5)" give no score.
SCALE = re.compile(r"(?:scale (?:of|from) |\()\d+ ?(?:-|–|to) ?\d+\)?", re.IGNORECASE)
LIST_START = re.compile(r"^1[.)] +(?=\S)", re.MULTILINE)
# From the most explicit to the least.
FORMS = [
    re.compile(
        rf"""\b(?:score|rating|grade)\b(?:["'*_\s:=>\[]|is\b|of\b)*({NUMBER})(?!\s*[-–]\s*\d)""",
        re.IGNORECASE,
    ),
    re.compile(rf"\A[\s*#\[]*({NUMBER})(?:{OUT_OF})?[*\].]*[ \t]*(?:\n|\Z)"),
    re.compile(rf"({NUMBER}){OUT_OF}", re.IGNORECASE),
    re.compile(f"({NUMBER})"),
]


def _value(text: str | None) -> float | None:
    try:
        value = float((text or "").replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) and abs(value) < 1e15 else None


def read_score(answer: str, pattern: re.Pattern[str] | None = None) -> float | None:
    """With a pattern, the score is its last match: the first group, if it has one."""
    if pattern:
        matches = list(pattern.finditer(answer))
        return _value(matches[-1][min(pattern.groups, 1)]) if matches else None
    answer = LIST_START.sub("", SCALE.sub("", answer))
    for form in FORMS:
        if values := {_value(text) for text in form.findall(answer)}:
            return values.pop() if len(values) == 1 else None
    return None
