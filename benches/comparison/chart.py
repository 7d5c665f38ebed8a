"""A bar for each row's speed, with a tick at its target."""

from dataclasses import dataclass
from xml.sax.saxutils import escape

LABEL_WIDTH = 125
# The width of a bar at the peer's own speed, and the greatest speed that is drawn to scale.
UNIT = 110
LONGEST = 2.0
PANEL_WIDTH = 400
LINE = 15
MET, MISSED = "#2a7f62", "#d1603d"


@dataclass(frozen=True)
class Bar:
    label: str
    speed: float
    target: float


def _bar(bar: Bar, y: int) -> str:
    speed, target = bar.speed, bar.target
    width, tick = UNIT * min(speed, LONGEST), UNIT * min(target, LONGEST)
    colour = MET if speed >= target else MISSED
    return (
        f'<text x="-6" y="{y}" text-anchor="end">{bar.label}</text>'
        f'<rect y="{y - 9}" width="{width:.0f}" height="10" fill="{colour}"/>'
        f'<rect x="{tick - 1:.0f}" y="{y - 11}" width="2" height="14"/>'
        f'<text x="{max(width, tick) + 5:.0f}" y="{y}">{speed:.2f}</text>'
    )


def svg(groups: dict[str, list[Bar]]) -> str:
    """A panel for each title."""
    # Two columns, with each panel under the shorter one.
    ends, panels = [2 * LINE, 2 * LINE], []
    for title, group in groups.items():
        column = ends.index(min(ends))
        x, y = column * PANEL_WIDTH + LABEL_WIDTH, ends[column] + LINE
        panels.append(f'<g transform="translate({x} {y})">')
        panels.append(f'<text x="{8 - LABEL_WIDTH}" font-weight="bold">{escape(title)}</text>')
        panels += [_bar(bar, LINE * line) for line, bar in enumerate(group, 1)]
        panels.append("</g>")
        ends[column] = y + LINE * (len(group) + 1)
    size = f'width="{2 * PANEL_WIDTH}" height="{max(ends)}"'
    key = f"The peer's time over ours, cut off at {LONGEST:.0f}. The tick is the target."
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">',
        f'<rect {size} fill="white"/>',
        f'<text x="8" y="{LINE}">{key}</text>',
    ]
    return "\n".join([*head, *panels, "</svg>", ""])
