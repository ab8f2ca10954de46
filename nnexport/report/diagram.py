"""Lays a graph out as a history of branches is drawn: a row for each op, with lanes for the tensors between them.

Rows are cut into columns of one height, so that a model of any length keeps every label legible.
"""

from collections.abc import Sequence
from typing import NamedTuple

ROW = 20
_ROWS_A_COLUMN = (3, 42)  # the fewest worth a column, and the most
_COLUMNS_ACROSS = 3
_LANES = 8  # further branches share the last lane
_LANE = 14
_MARGIN = 10


class Dot(NamedTuple):
    row: int
    x: int
    y: int


class Column(NamedTuple):
    dots: list[Dot]
    path: str  # the edges, as SVG path data
    height: int
    width: int


def lay_out(sources: Sequence[Sequence[int]]) -> list[Column]:
    """`sources` gives, for each row, the earlier rows that it reads."""
    last_reader = {source: row for row, read in enumerate(sources) for source in read}
    busy_until = [-1] * _LANES
    lanes: list[int] = []
    edges: list[set[tuple[int, int]]] = []  # from the lane at the row above, to the lane at this row
    for row, read in enumerate(sources):
        free = [lane for lane in range(_LANES) if busy_until[lane] <= row]
        inherited = [lanes[source] for source in read if lanes[source] in free]
        lane = min(inherited or free or [_LANES - 1])
        passing = {(other, other) for other in range(_LANES) if other not in free}
        edges.append(passing | {(lanes[source], lane) for source in read})
        busy_until[lane] = max(busy_until[lane], last_reader.get(row, row))
        lanes.append(lane)

    fewest, most = _ROWS_A_COLUMN
    bands = -(-len(sources) // (most * _COLUMNS_ACROSS))
    height = max(fewest, -(-len(sources) // max(1, bands * _COLUMNS_ACROSS)))
    width = _x(max(lanes, default=0)) + _LANE
    columns = []
    for first in range(0, len(sources), height):
        rows = range(first, min(first + height, len(sources)))
        dots = [Dot(row, _x(lanes[row]), (row - first) * ROW + ROW // 2) for row in rows]
        # One row more than the column shows, so that edges run off its lower end.
        path = "".join(
            f"M{_x(above)} {offset * ROW - ROW // 2}c0 {ROW // 2} {_x(to) - _x(above)} {ROW // 2} "
            f"{_x(to) - _x(above)} {ROW}"
            for offset, arriving in enumerate(edges[first : first + height + 1])
            for above, to in sorted(arriving)
        )
        columns.append(Column(dots, path, len(rows) * ROW, width))
    return columns


def _x(lane: int) -> int:
    return _MARGIN + lane * _LANE
