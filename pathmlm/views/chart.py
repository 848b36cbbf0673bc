"""Lines with error bars, as SVG that needs nothing else."""

import math
from collections.abc import Callable, Mapping, Sequence
from html import escape
from itertools import cycle
from typing import NamedTuple

WIDTH, LEFT, RIGHT, TOP, BOTTOM, LINE = 560, 56, 544, 12, 272, 19
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's


class Point(NamedTuple):
    x: float
    y: float
    error: float = 0.0


def chart(lines: Mapping[str, Sequence[Point]], x_name: str, y_name: str, log_x: bool = False) -> str:
    points = [point for line in lines.values() for point in line]
    warp: Callable[[float], float] = math.log10 if log_x else float
    x_ticks = (_log_ticks if log_x else _ticks)([point.x for point in points])
    y_ticks = _ticks([point.y + sign * point.error for point in points for sign in (-1, 1)])

    def x(value: float) -> str:
        return f"{LEFT + (RIGHT - LEFT) * _share(warp(value), warp(x_ticks[0]), warp(x_ticks[-1])):.1f}"

    def y(value: float) -> str:
        return f"{BOTTOM - (BOTTOM - TOP) * _share(value, y_ticks[0], y_ticks[-1]):.1f}"

    grid = [f"M{x(tick)} {TOP}V{BOTTOM}" for tick in x_ticks] + [f"M{LEFT} {y(tick)}H{RIGHT}" for tick in y_ticks]
    parts = [f'<path d="{"".join(grid)}" stroke="#e3e6ec"/>']
    parts += [f'<text x="{x(tick)}" y="{BOTTOM + 16}" text-anchor="middle">{tick:g}</text>' for tick in x_ticks]
    parts += [f'<text x="{LEFT - 6}" y="{y(tick)}" dy="4" text-anchor="end">{tick:g}</text>' for tick in y_ticks]
    parts.append(f'<text x="{(LEFT + RIGHT) / 2}" y="{BOTTOM + 34}" text-anchor="middle">{escape(x_name)}</text>')
    parts.append(
        f'<text transform="translate(14 {BOTTOM / 2}) rotate(-90)" text-anchor="middle">{escape(y_name)}</text>'
    )
    for number, ((name, line), colour) in enumerate(zip(lines.items(), cycle(COLOURS), strict=False)):
        curve = "L".join(f"{x(point.x)} {y(point.y)}" for point in sorted(line))
        bars = "".join(f"M{x(point.x)} {y(point.y - point.error)}V{y(point.y + point.error)}" for point in line)
        parts.append(f'<path d="M{curve}{bars}" fill="none" stroke="{colour}" stroke-width="1.6"/>')
        parts += [
            f'<circle cx="{x(point.x)}" cy="{y(point.y)}" r="4" fill="{colour}">'
            f"<title>{escape(name)}: {point.y:.4g} at {point.x:.4g}</title></circle>"
            for point in line
        ]
        at = BOTTOM + 56 + LINE * number
        parts.append(f'<circle cx="{LEFT}" cy="{at - 4}" r="4" fill="{colour}"/>')
        parts.append(f'<text x="{LEFT + 12}" y="{at}">{escape(name if len(name) < 76 else f"…{name[-74:]}")}</text>')
    height = BOTTOM + 46 + LINE * len(lines)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}" '
        f'role="img" aria-label="{escape(f"{y_name} against {x_name}")}" font-family="sans-serif" font-size="12" '
        f'fill="#1c2330"><rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>\n'
    )


def _share(value: float, low: float, high: float) -> float:
    return (value - low) / (high - low)


def _ticks(values: Sequence[float]) -> list[float]:
    """Round values that enclose them."""
    low, high = min(values), max(values)
    rough = ((abs(high) if abs(high) > 1e-6 else 1) if high - low < 1e-6 else high - low) / 6  # scores may be equal
    step = next(size for times in (1, 2, 5, 10) if (size := times * 10 ** math.floor(math.log10(rough))) >= rough)
    first = math.floor(low / step)
    return [round(count * step, 10) for count in range(first, max(first + 1, math.ceil(high / step)) + 1)]


def _log_ticks(values: Sequence[float]) -> list[float]:
    low, high = min(values), max(values)
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    ticks = [float(f"{times}e{power}") for power in powers for times in ((1, 2, 5) if high < 1000 * low else (1,))]
    first = max(tick for tick in ticks if tick <= low)
    last = min(tick for tick in ticks if tick >= high and tick > first)
    return [tick for tick in ticks if first <= tick <= last]
