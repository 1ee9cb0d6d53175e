"""Where to put the labels of scattered points so that none covers another. Lengths are in pixels, from bottom left."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

ROW_PX = 16
MARKER_PX = 12


class Label(NamedTuple):
    """A row of text, by its centre."""

    x: float
    y: float
    width: float

    def covers(self, other: "Label") -> bool:
        """Whether the two overlap."""
        return abs(self.x - other.x) < (self.width + other.width) / 2 and abs(self.y - other.y) < ROW_PX


def label_offsets(
    points: Sequence[Label], levels: Sequence[float], width: float, height: float
) -> list[tuple[float, float]]:
    """For each label, centred on its point, how far right and up to move it. `levels` are lines across the panel."""
    taken = [point._replace(width=MARKER_PX) for point in points]
    # A level's own label sits on the row above it.
    taken += [Label(width / 2, y + above, width) for y in levels for above in (0, ROW_PX / 2)]
    offsets = []
    for point in points:
        free = (place for place in _places(point, width, height) if not any(map(place.covers, taken)))
        place = min(free, key=lambda each: math.dist(each[:2], point[:2]), default=point)
        taken.append(place)
        offsets.append((place.x - point.x, place.y - point.y))
    return offsets


def _places(point: Label, width: float, height: float) -> Iterator[Label]:
    half = point.width / 2
    for x in (point.x, point.x - half - 2 * MARKER_PX, point.x + half + 2 * MARKER_PX):
        for y in range(ROW_PX // 2, int(height) - ROW_PX // 2, 2):
            yield Label(min(max(x, half), width - half), y, point.width)
