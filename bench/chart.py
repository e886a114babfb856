"""Speed against the best peer as an SVG bar chart, on a logarithmic axis."""

import math
from html import escape

from engines import ENGINES
from report import Report, advantage

WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 760, 130, 60, 70, 13, 9
COLORS = ("#2563c9", "#e08a1e")
TICKS = (0.1, 0.2, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 20, 50, 100)


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{color}"/>'


def svg(report: Report) -> str:
    ratios = {
        case: [advantage(results, name) for name in report.ours] for case, results in report.cases.items()
    }
    values = [1.0, 1.5, *(value for row in ratios.values() for value in row if value)]
    # Room on the left for the label of a bar that points that way.
    low, high = min(values) if min(values) >= 1 else min(values) / 1.3, max(values)
    row_height = BAR * len(report.ours) + GAP
    bottom = TOP + row_height * len(ratios)

    def place(value: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * math.log(value / low) / math.log(high / low)

    parts = [
        box(0, 0, WIDTH, bottom + 28, "#fff"),
        text(
            10,
            22,
            "Times faster than the best peer in the same precision",
            style='font-size="15" font-weight="bold"',
        ),
        text(10, 42, f"{report.processor}, threads: {report.settings.threads}", style='fill="#666"'),
    ]
    for index, name in enumerate(report.ours):
        x = WIDTH - 220.0 + 90 * index
        parts += [box(x, 32, 11, 11, COLORS[index]), text(x + 16, 42, ENGINES[name].title)]
    for tick in (tick for tick in TICKS if low <= tick <= high):
        line = box(place(tick) - 0.5, TOP - 6, 1, bottom - TOP + 6, "#333" if tick == 1 else "#e2e2e2")
        parts += [line, text(place(tick), bottom + 15, f"{tick}×", "middle", 'fill="#666"')]
    for number, (case, row) in enumerate(ratios.items()):
        top = TOP + number * row_height
        middle = top + (row_height - GAP) / 2 + 4
        parts.append(text(LEFT - 8, middle, case, "end"))
        if not any(row):
            reason = "Unbent fails" if report.cases[case]["unbent"].failure else "no peer runs it"
            parts.append(text(place(1) + 5, middle, reason, style='fill="#666"'))
        for index, value in enumerate(row):
            if value:
                y, (start, end) = top + index * BAR, sorted((place(1), place(value)))
                x, anchor = (end + 4, "start") if value >= 1 else (start - 4, "end")
                parts += [
                    box(start, y, end - start, BAR - 1, COLORS[index]),
                    text(x, y + BAR - 3, f"{value:.2f}", anchor),
                ]
    size = f'viewBox="0 0 {WIDTH} {bottom + 28}" width="{WIDTH}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *parts, "</svg>\n"])
