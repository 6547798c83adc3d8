"""Speed against memory, as an SVG picture that follows the reader's theme."""

import math
from dataclasses import dataclass
from html import escape

from .measure import Race, Row

WIDTH, HEIGHT = 920, 450
TOP, BOTTOM = 104, 394
LETTER, LINE = 7, 14  # Roughly the room that a label's text takes.
PANELS = {
    "held_ratio": "Peak held ÷ peak live",
    "min_capacity_ratio": "Smallest device that fits ÷ peak live",
}
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 16px; font-weight: 600 }
.panel { font-size: 13px; font-weight: 600 }
.paper { fill: #ffffff }
.quiet, .peer { fill: #59636e }
.ours { fill: #0969da; font-weight: 600 }
.grid { stroke: #e1e5ea }
.floor, .leader { stroke: #818b98 }
.floor { stroke-dasharray: 4 4 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .paper { fill: #0d1117 }
  .quiet, .peer { fill: #9ea7b3 }
  .ours { fill: #58a6ff }
  .grid { stroke: #262c36 }
}
"""


@dataclass(frozen=True)
class Box:
    left: float
    top: float
    width: float
    height: float

    def overlap(self, other: "Box") -> float:
        right = min(self.left + self.width, other.left + other.width)
        bottom = min(self.top + self.height, other.top + other.height)
        return max(0, right - max(self.left, other.left)) * max(
            0, bottom - max(self.top, other.top)
        )


def text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    words = "".join(letter if letter.isprintable() else "?" for letter in words)
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" class="{style}" text-anchor="{anchor}">'
        f"{escape(words)}</text>"
    )


def line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" class="{style}"/>'


def ticks_around(values: list[float]) -> list[float]:
    """Steps of 1, 2 and 5 that enclose the values with a margin."""
    steps = [digit * 10.0**power for power in range(-4, 12) for digit in (1, 2, 5)]
    first = max(step for step in steps if step <= min(values) / 1.03)
    last = min(step for step in steps if step >= max(values) * 1.03)
    ticks = [step for step in steps if first <= step <= last]
    return ticks if len(ticks) <= 9 else [*ticks[:-2:3], last]


def waste(ratio: float) -> float:
    """Memory is plotted by its excess, since most ratios are close to 1."""
    return max(ratio - 1, 0.001)


def scale(ticks: list[float], start: float, end: float, value: float) -> float:
    share = math.log(value / ticks[0]) / math.log(ticks[-1] / ticks[0])
    return start + share * (end - start)


def is_ours(name: str) -> bool:
    return name.startswith("cucache")


def place_label(x: float, y: float, name: str, area: Box, taken: list[Box]) -> Box:
    """The nearest place beside a point that covers the least."""
    width = LETTER * len(name) * (1.15 if is_ours(name) else 1)
    choices = [
        Box(left, y - LINE / 2 + rise, width, LINE)
        for rise in (0, -9, 9, -16, 16, -28, 28, -42, 42)
        for left in (x + 9, x - 9 - width, x - width / 2)
    ]

    def cost(box: Box) -> int:
        outside = box.width * box.height - box.overlap(area)
        return round(outside + sum(map(box.overlap, taken)))

    return min(choices, key=cost)


def panel(means: Row, figure: str, area: Box, floor: float | None) -> list[str]:
    left, right = area.left, area.left + area.width
    ratios = [figures[figure] for figures in means.values()]
    across = ticks_around([figures["ns_per_op"] for figures in means.values()])
    up = ticks_around([waste(ratio) for ratio in [*ratios, floor] if ratio])
    shapes = [
        text(left - 34, TOP - 18, PANELS[figure], "panel"),
        text((left + right) / 2, BOTTOM + 38, "ns per operation", "quiet", "middle"),
    ]
    for tick in across:
        x = scale(across, left, right, tick)
        shapes.append(line(x, TOP, x, BOTTOM, "grid"))
        shapes.append(text(x, BOTTOM + 18, f"{tick:,.10g}", "quiet", "middle"))
    for tick in up:
        y = scale(up, BOTTOM, TOP, tick)
        shapes.append(line(left, y, right, y, "grid"))
        shapes.append(text(left - 8, y + 4, f"{1 + tick:g}", "quiet", "end"))

    points = {
        name: (
            scale(across, left, right, figures["ns_per_op"]),
            scale(up, BOTTOM, TOP, waste(figures[figure])),
        )
        for name, figures in means.items()
    }
    taken = [Box(x - 6, y - 6, 12, 12) for x, y in points.values()]
    if floor is not None:
        y = scale(up, BOTTOM, TOP, waste(floor))
        shapes.append(line(left, y, right, y, "floor"))
        taken.append(Box(left, y - 1, area.width, 2))
    for name, (x, y) in points.items():
        style = "ours" if is_ours(name) else "peer"
        box = place_label(x, y, name, area, taken)
        taken.append(box)
        middle = box.top + LINE / 2
        if abs(middle - y) > 20:
            end = min(max(x, box.left), box.left + box.width)
            shapes.append(
                line(x, y, end, middle + math.copysign(7, y - middle), "leader")
            )
        shapes.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="5" class="{style}"/>')
        if box.left + box.width < x:
            shapes.append(text(box.left + box.width, middle + 4, name, style, "end"))
        elif box.left > x:
            shapes.append(text(box.left, middle + 4, name, style))
        else:
            shapes.append(text(x, middle + 4, name, style, "middle"))
    return shapes


def svg(race: Race) -> str:
    names = list(race.traces)
    subject = names[0] if len(names) == 1 else f"geometric means of {len(names)} traces"
    title = f"Speed against memory: {subject[:60]}{'…' * (len(subject) > 60)}"
    means = dict(race.means)
    caption = f"Measured on a GPU: {race.device}. Lower left is better."
    no_cache = {}
    if race.device == "simulated":
        # Its time here is the stand-in's alone, and says nothing about a GPU.
        no_cache = means.pop("no-cache", {})
        caption = "Simulated, with no GPU. Lower left is better."
    caption += " Logarithmic in time and in excess memory."
    caption += " Dashed: no cache." * bool(no_cache)

    panels = {}
    for figure in PANELS:
        shown = {n: f for n, f in means.items() if {figure, "ns_per_op"} <= f.keys()}
        if shown:
            panels[figure] = shown
    shapes = [text(20, 32, title, "title"), text(20, 54, caption, "quiet")]
    for place, (figure, shown) in enumerate(panels.items()):
        room = WIDTH / len(panels)
        area = Box(place * room + 54, TOP, room - 84, BOTTOM - TOP)
        shapes += panel(shown, figure, area, no_cache.get(figure))
    frame = f'viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" height="{HEIGHT}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {frame} role="img">',
            f"<style>{STYLE}</style>",
            '<rect width="100%" height="100%" rx="8" class="paper"/>',
            *shapes,
            "</svg>\n",
        ]
    )
