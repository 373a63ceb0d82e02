"""Draws labelled points and bars as SVG, for light and dark pages alike."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

WIDTH, HEIGHT = 720, 400
LEFT, RIGHT, TOP, BOTTOM = 56, 690, 24, 346
COLOURS = ("#0f9488", "#d9662b")
INK = "#808a94"


class Point(NamedTuple):
    x: float
    y: float
    label: str


class Series(NamedTuple):
    name: str
    points: Sequence[Point]


class Bar(NamedTuple):
    size: float
    label: str


class Row(NamedTuple):
    name: str
    bars: tuple[Bar, Bar]


def text(x: float, y: float, words: str, colour: str = INK, anchor: str = "middle") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def rule(start: tuple[float, float], end: tuple[float, float]) -> str:
    path = f"M{start[0]:.0f} {start[1]:.0f}L{end[0]:.0f} {end[1]:.0f}"
    return f'<path d="{path}" stroke="{INK}" stroke-opacity=".25"/>'


def label(words: str, index: int, places: Sequence[tuple[float, float]], colour: str) -> str:
    """Places a label on the side of its point that the line does not cross."""
    x, y = places[index]
    rises = [y - other for _, other in places[max(index - 1, 0) : index + 2]]
    if max(rises) > HEIGHT / 6:
        return text(x - 8, y + 14, words, colour, "end")
    return text(x, y + (20 if sum(rises) > 0 else -10), words, colour)


def scatter(all_series: Sequence[Series], x_title: str, y_title: str) -> str:
    """The x axis is logarithmic."""
    points = [point for series in all_series for point in series.points]
    low = math.floor(math.log2(min(point.x for point in points)))
    high = math.floor(math.log2(max(point.x for point in points))) + 1
    tallest = max(point.y for point in points) * 1.1
    step = next(size for size in (0.1, 0.5, 1, 2, 5, 10, 50, tallest) if tallest / size <= 8)

    def place(x: float, y: float) -> tuple[float, float]:
        across = (math.log2(x) - low) / (high - low)
        return LEFT + across * (RIGHT - LEFT), BOTTOM - y / tallest * (BOTTOM - TOP)

    parts = [text((LEFT + RIGHT) / 2, HEIGHT - 10, x_title), text(8, 14, y_title, anchor="start")]
    for power in range(low, high + 1):
        x, _ = place(2**power, 0)
        parts += [rule((x, TOP), (x, BOTTOM)), text(x, BOTTOM + 18, f"{2**power:,}")]
    for index in range(int(tallest / step) + 1):
        _, y = place(2**low, index * step)
        parts += [
            rule((LEFT, y), (RIGHT, y)),
            text(LEFT - 8, y + 4, f"{index * step:g}", INK, "end"),
        ]
    for order, (series, colour) in enumerate(zip(all_series, COLOURS, strict=True)):
        places = [place(point.x, point.y) for point in series.points]
        line = " ".join(f"{x:.0f},{y:.0f}" for x, y in places)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(LEFT + 12, TOP + 20 + 18 * order, f"● {series.name}", colour, "start"))
        for index, ((x, y), point) in enumerate(zip(places, series.points, strict=True)):
            parts.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="4" fill="{colour}"/>')
            parts.append(label(point.label, index, places, colour))
    return picture(parts, HEIGHT)


def bars(groups: Mapping[str, Sequence[Row]], titles: tuple[str, str]) -> str:
    """Two columns. In each group the longest bar fills its column, and the first row stands out."""
    lefts, longest, row_height = (230, 480), 165, 17
    parts = [text(x, 14, title, anchor="start") for x, title in zip(lefts, titles, strict=True)]
    y = 14
    for group, rows in groups.items():
        y += 28
        parts += [rule((0, y - 17), (WIDTH, y - 17)), text(8, y, group, anchor="start")]
        for order, row in enumerate(rows):
            y += row_height
            colour = INK if order else COLOURS[0]
            parts.append(text(lefts[0] - 10, y, row.name, colour, "end"))
            for column, (x, bar) in enumerate(zip(lefts, row.bars, strict=True)):
                length = longest * bar.size / max(other.bars[column].size for other in rows)
                box = f'x="{x}" y="{y - 10}" width="{length:.1f}" height="12"'
                parts.append(f'<rect {box} fill="{colour}"/>')
                parts.append(text(x + length + 6, y, bar.label, colour, "start"))
    return picture(parts, y + 12)


def picture(parts: Sequence[str], height: int) -> str:
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
    return "\n".join([f'{start} font-family="sans-serif" font-size="12">', *parts, "</svg>\n"])
