"""The walls of a maze, and the ways between its cells."""

from collections import deque
from functools import cache

import numpy as np

from sequoia_like.core.errors import UserError, suggest

# Each has its rows and its time limit. S is the start, G the goal, and g a goal of later tasks.
LAYOUTS = {
    "u": ("##### #Gg.# ###.# #S..# #####", 150),
    "medium": ("####### #g..gG# #.##### #...#g# ###.#.# #S....# #######", 300),
    "large": (
        "########### #g..#g...G# ###.#.##### #g....#..g# #####.#.### #S..#...#g# #.###.#.#.# "
        "#.....#...# ###########",
        500,
    ),
}
Cell = tuple[int, int]


class Layout:
    """A cell is a unit square, named by its column and its row from the bottom."""

    def __init__(self, layout: str) -> None:
        rows = LAYOUTS[layout][0].split() if layout in LAYOUTS else layout.split()
        marks = "".join(rows)
        if not marks or marks.islower():
            raise UserError(f"Unknown layout {layout!r}. {suggest(layout, LAYOUTS)}")
        if len(set(map(len, rows))) > 1 or not set(marks) <= set("#.SGg"):
            raise UserError("A layout's rows must be equally long, and hold only # . S G and g.")
        if marks.count("S") != 1 or marks.count("G") != 1:
            raise UserError("A layout needs one start, S, and one goal, G.")
        self.width, self.height = len(rows[0]), len(rows)
        # The free cells.
        self.marks = {
            (column, row): mark
            for row, line in enumerate(reversed(rows))
            for column, mark in enumerate(line)
            if mark != "#"
        }
        self.ways_to = cache(self._ways_to)
        if len(self.ways_to(*self.cells("S"))) < len(self.marks):
            raise UserError("The layout has cells that cannot be reached from the start.")

    def cells(self, marks: str) -> list[Cell]:
        return [cell for cell, mark in self.marks.items() if mark in marks]

    def centre(self, cell: Cell) -> np.ndarray:
        """The origin is the middle of the maze."""
        return np.array([cell[0] + (1 - self.width) / 2, cell[1] + (1 - self.height) / 2])

    def cell_at(self, x: float, y: float) -> Cell:
        return int((x + self.width / 2) // 1), int((y + self.height / 2) // 1)

    def is_free(self, x: float, y: float) -> bool:
        return self.cell_at(x, y) in self.marks

    def nearest_free(self, x: float, y: float) -> np.ndarray:
        point = np.array([x, y])
        if self.is_free(x, y):
            return point
        centres = np.array([self.centre(cell) for cell in self.marks])
        points = point.clip(centres - 0.49, centres + 0.49)
        return points[np.square(points - point).sum(1).argmin()]

    def distance(self, start: Cell, target: Cell) -> int:
        ways, steps = self.ways_to(target), 0
        while start != target:
            start, steps = ways[start], steps + 1
        return steps

    def _ways_to(self, target: Cell) -> dict[Cell, Cell]:
        """From each cell, the next one on a shortest way."""
        ways, queue = {target: target}, deque([target])
        while queue:
            x, y = cell = queue.popleft()
            for neighbour in ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)):
                if neighbour in self.marks and neighbour not in ways:
                    ways[neighbour] = cell
                    queue.append(neighbour)
        return ways
