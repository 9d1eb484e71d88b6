"""Draws line charts side by side, as SVG. Both axes start at zero."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import cycle

COLOURS = (
    "#0072b2",
    "#56b4e9",
    "#009e73",
    "#d55e00",
    "#e69f00",
    "#cc79a7",
)  # told apart with any colour vision
PANEL, LEFT, TOP, WIDTH, HEIGHT = 420, 48, 40, 350, 220


@dataclass(frozen=True)
class Panel:
    title: str
    lines: dict[str, list[tuple[float, float]]]  # every panel has the same labels


def _ticks(largest: float) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(largest / 7))
    step = next(unit * size for size in (1, 2, 5, 10) if largest <= 7 * unit * size)
    return [step * i for i in range(math.ceil(largest / step) + 1)]


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def _panel(panel: Panel, left: int, x_title: str) -> Iterator[str]:
    xs, ys = (_ticks(max(point[axis] for line in panel.lines.values() for point in line)) for axis in (0, 1))

    def place(x: float, y: float) -> tuple[float, float]:
        return round(left + WIDTH * x / xs[-1], 1), round(TOP + HEIGHT * (1 - y / ys[-1]), 1)

    yield _text(left, TOP - 16, panel.title, "start")
    yield _text(left + WIDTH / 2, TOP + HEIGHT + 38, x_title)
    yield from (_text(place(x, 0)[0], TOP + HEIGHT + 18, f"{x:,g}") for x in xs)
    for y in ys:
        yield f'<path d="M{left} {place(0, y)[1]}h{WIDTH}" stroke="#ddd"/>'
        yield _text(left - 8, place(0, y)[1] + 4, f"{y:,g}", "end")
    for line, colour in zip(panel.lines.values(), cycle(COLOURS)):
        points = [place(*point) for point in line]
        path = " ".join(f"{x},{y}" for x, y in points)
        yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield from (f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in points)


def chart(panels: list[Panel], x_title: str) -> str:
    width, legend = PANEL * len(panels), TOP + HEIGHT + 66
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{legend + 16}" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for index, panel in enumerate(panels):
        parts += _panel(panel, LEFT + PANEL * index, x_title)
    for index, (label, colour) in enumerate(zip(panels[0].lines, cycle(COLOURS))):
        x = LEFT + index * (width - LEFT) // len(panels[0].lines)
        parts += [f'<path d="M{x} {legend - 4}h18" stroke="{colour}" stroke-width="3"/>']
        parts += [_text(x + 24, legend, label, "start")]
    return "\n".join([*parts, "</svg>", ""])
