"""A grid of small charts as SVG: cost, as a multiple of that with no limit, against the budget."""

import math
from dataclasses import dataclass

COLORS = ("#111111", "#e69f00", "#d55e00", "#cc79a7", "#009e73", "#999999", "#0072b2", "#56b4e9")
WIDTH, HEIGHT = 170, 120  # of a panel's plot area
PITCH_X, PITCH_Y = 220, 175
LEFT, TOP = 45, 85
LEAST_COLUMNS = 5  # what the key needs


@dataclass(frozen=True)
class Panel:
    title: str
    lines: dict[str, list[tuple[float, float]]]  # an infinite cost is no plan


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def draw_panel(panel: Panel) -> list[str]:
    lines = [[point for point in line if math.isfinite(point[1])] for line in panel.lines.values()]
    top = max([1.1, *(cost for line in lines for _, cost in line)])

    def y_of(cost: float) -> float:
        return HEIGHT * (1 - math.log(cost) / math.log(top))

    parts = [text(0, -10, panel.title)]
    for cost in (1, math.sqrt(top), top):
        parts.append(f'<path d="M0 {y_of(cost):.1f}h{WIDTH}" stroke="#ddd"/>')
        parts.append(text(-5, y_of(cost) + 4, f"{cost:.3g}", "end"))
    parts += [text(s * WIDTH, HEIGHT + 16, f"{s:.0%}", "middle") for s in (0.1, 0.5, 0.9)]
    # The first line is drawn last, on top.
    for line, color in reversed(list(zip(lines, COLORS, strict=True))):
        points = [(f"{share * WIDTH:.1f}", f"{y_of(cost):.1f}") for share, cost in line]
        path = " ".join(map(",".join, points))
        parts.append(f'<polyline points="{path}" fill="none" stroke="{color}" stroke-width="1.5"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="2" fill="{color}"/>' for x, y in points]
    return parts


def plot(panels: list[Panel], columns: int) -> str:
    width = max(columns, LEAST_COLUMNS) * PITCH_X + 10
    height = TOP + math.ceil(len(panels) / columns) * PITCH_Y - 20
    caption = (
        "A step's cost as a multiple of that with no limit, on a logarithmic scale, "
        "against the budget as a share of the peak"
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 20, caption),
    ]
    for index, (name, color) in enumerate(zip(panels[0].lines, COLORS, strict=True)):
        x = LEFT + index * 125
        parts += [
            f'<path d="M{x} 40h16" stroke="{color}" stroke-width="3"/>',
            text(x + 21, 44, name),
        ]
    for index, panel in enumerate(panels):
        row, column = divmod(index, columns)
        parts.append(f'<g transform="translate({LEFT + column * PITCH_X} {TOP + row * PITCH_Y})">')
        parts += [*draw_panel(panel), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
