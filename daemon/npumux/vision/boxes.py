"""From a YOLO head's outputs to boxes. Only the cells that pass the threshold are made real."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npumux.core.pictures import Detection, Thresholds
from npumux.core.tensors import Array, RawTensor
from npumux.vision.geometry import Fit
from npumux.vision.heads import BINS, Coding, Grid, Part, find_grids

MOST_CANDIDATES = 4096  # the best of them go to NMS, whose time grows with their number
NMS_BLOCK = 48

Cells = tuple[Array, ...]  # anchors, rows and columns


class Found(NamedTuple):
    boxes: Array  # left, top, right, bottom
    scores: Array
    classes: Array


class _Outputs:
    """As the engine stored them, with what divides each into its real values."""

    def __init__(self, outputs: Sequence[Array | RawTensor]) -> None:
        pairs = [(y, np.float32(1)) if isinstance(y, np.ndarray) else y.stored() for y in outputs]
        self.stored = [stored for stored, _ in pairs]
        self._factors = [factors for _, factors in pairs]

    def has_negatives(self, part: Part) -> bool:
        """A runtime's sigmoid can come out a little below zero, which does not count."""
        lowest = float(part.of(self.stored[part.output]).min())
        return lowest < -0.01 * float(self._factors[part.output].min())

    def cells_reaching(self, part: Part, least: float) -> Cells:
        """May give a few more, where the cells' scales differ."""
        stored, factors = part.of(self.stored[part.output]), self._factors[part.output]
        limit = min(least * float(factors.min()), least * float(factors.max()))
        if stored.dtype.kind != "f":  # or numpy would make floats of them all to compare
            bounds = np.iinfo(stored.dtype)
            limit = math.floor(min(max(limit, bounds.min), bounds.max))
        reached = (stored >= limit).any(axis=1)
        return np.unravel_index(np.flatnonzero(reached), reached.shape)

    def real(self, part: Part, cells: Cells) -> Array:
        """A row for each cell."""
        stored, factors = self.stored[part.output], self._factors[part.output]
        anchor, row, column = cells
        if factors.size > 1:
            factors = part.of(np.broadcast_to(factors, stored.shape))[anchor, :, row, column]
        picked = part.of(stored)[anchor, :, row, column]
        values: Array = np.divide(picked, factors, dtype=np.float32)
        return values


def detect(
    outputs: Sequence[Array | RawTensor], detection: Detection, thresholds: Thresholds, fit: Fit
) -> Found:
    """Boxes in the frame's pixels, the best first. Raises ValueError for another head's outputs."""
    held = _Outputs(outputs)
    grids = find_grids(detection, tuple(each.shape for each in held.stored))
    sigmoid = detection.sigmoid
    if sigmoid is None:  # most cells are empty, and have a negative score until the sigmoid
        sigmoid = any(held.has_negatives(grid.objectness or grid.classes) for grid in grids)
    with np.errstate(all="ignore"):
        by_grid = [_candidates(held, grid, thresholds.score, sigmoid) for grid in grids]
        boxes, scores, classes = map(np.concatenate, zip(*by_grid, strict=True))
        in_frame = fit.to_frame(boxes).astype(np.float32)
        (seen,) = np.nonzero((in_frame[:, 2:] > in_frame[:, :2]).all(axis=1))  # not in the padding
        order = seen[np.argsort(-scores[seen], kind="stable")[:MOST_CANDIDATES]]
        kept = order[_suppress(boxes[order], classes[order], thresholds)]
    return Found(in_frame[kept], scores[kept], classes[kept].astype(np.int32))


def _candidates(held: _Outputs, grid: Grid, least: float, sigmoid: bool) -> Found:
    # A score is a product of probabilities, so each of them must reach the threshold too.
    gate = float(np.log(least) - np.log1p(-least)) if sigmoid else least
    cells = held.cells_reaching(grid.objectness or grid.classes, gate - 1e-3)
    by_class = held.real(grid.classes, cells)
    classes = by_class.argmax(axis=1)
    scores = _probability(by_class[np.arange(len(classes)), classes], sigmoid)
    if grid.objectness:
        scores *= _probability(held.real(grid.objectness, cells)[:, 0], sigmoid)
    passed = scores >= least
    cells = tuple(axis[passed] for axis in cells)
    boxes = _corners(grid, held.real(grid.box, cells), cells, sigmoid)
    return Found(boxes, scores[passed], classes[passed])


def _corners(grid: Grid, values: Array, cells: Cells, sigmoid: bool) -> Array:
    """In the pixels of the model's input."""
    anchor, row, column = cells
    cell = np.stack([column, row], axis=1)
    if grid.coding is Coding.V8:
        bins = values.reshape(-1, 4, BINS)
        odds = np.exp(bins - bins.max(axis=2, keepdims=True))
        reach = (odds * np.arange(BINS)).sum(axis=2) / odds.sum(axis=2)
        middle, reach = (cell + 0.5) * grid.stride, reach * grid.stride
        return np.hstack([middle - reach[:, :2], middle + reach[:, 2:]])
    centre, size = values[:, :2], values[:, 2:]
    if grid.coding is Coding.X:
        centre, size = (centre + cell) * grid.stride, np.exp(size) * grid.stride
    elif grid.coding is Coding.V3:
        centre = (_probability(centre, sigmoid) + cell) * grid.stride
        size = np.exp(size) * np.reshape(grid.anchors, (-1, 2))[anchor]
    elif grid.coding is Coding.V5:
        centre = (2 * _probability(centre, sigmoid) - 0.5 + cell) * grid.stride
        size = (2 * _probability(size, sigmoid)) ** 2 * np.reshape(grid.anchors, (-1, 2))[anchor]
    return np.hstack([centre - size / 2, centre + size / 2])


def _probability(values: Array, sigmoid: bool) -> Array:
    return 1 / (1 + np.exp(-values)) if sigmoid else values


def _suppress(boxes: Array, classes: Array, thresholds: Thresholds) -> list[int]:
    """Of boxes in order of merit, those that no better one of their class overlaps too much."""
    sides = np.ascontiguousarray(boxes.T, np.float32)
    kept: list[int] = []
    left = np.arange(len(boxes))
    while len(left) and len(kept) < thresholds.most:
        # A block at a time, since for a single box numpy's calls cost more than their work.
        best = left[:NMS_BLOCK]
        rivals = sides.take(left, axis=1)  # unlike an index, this keeps each side contiguous
        overlaps = _overlaps(rivals[:, :NMS_BLOCK, np.newaxis], rivals[:, np.newaxis])
        spares = overlaps <= thresholds.iou
        spares |= classes[best, np.newaxis] != classes[left]
        alive = np.ones(len(left), bool)
        for place, index in enumerate(best.tolist()):
            if alive[place]:
                kept.append(index)
                alive &= spares[place]
        left = left[NMS_BLOCK:][alive[NMS_BLOCK:]]
    return kept[: thresholds.most]


def _overlaps(a: Array, b: Array) -> Array:
    """Intersection over union. The first axis of each is left, top, right and bottom."""
    width, height = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared = width * height
    area_a, area_b = ((each[2] - each[0]) * (each[3] - each[1]) for each in (a, b))
    ratios: Array = shared / (area_a + area_b - shared)
    return ratios
