"""Which part of a frame goes where in a model's input, and the way back."""

import math
from typing import NamedTuple

import numpy as np

from npumux.core.pictures import Box, Preparation, Resize, Size
from npumux.core.tensors import Array

Span = tuple[float, float, float, float]  # as a Box, but its edges may cut pixels


class Fit(NamedTuple):
    source: Span  # in the frame
    target: Box  # in the model's input; the rest of that is padding

    @classmethod
    def unchanged(cls, size: Size) -> "Fit":
        return cls((0, 0, *size), Box(0, 0, *size))

    def to_frame(self, boxes: Array) -> Array:
        """Rows of left, top, right and bottom, cut to the part of the frame that the model saw."""
        origin, end = np.array(self.source).reshape(2, 2)
        points = (boxes.reshape(-1, 2, 2) - self.target[:2]) * ((end - origin) / self.target.size)
        moved: Array = (points + origin).clip(origin, end)
        return moved.reshape(-1, 4)


def fit(region: Box, preparation: Preparation) -> Fit:
    (width, height), wanted = region.size, preparation.size
    if preparation.resize is Resize.STRETCH:
        return Fit(region, Box(0, 0, *wanted))
    if preparation.resize is Resize.CROP:
        return Fit(_middle(region, preparation), Box(0, 0, *wanted))
    ratio = min(wanted.width / width, wanted.height / height)
    width, height = max(1, round(width * ratio)), max(1, round(height * ratio))
    left, top = 0, 0
    if preparation.resize is Resize.PAD:
        left, top = (wanted.width - width) // 2, (wanted.height - height) // 2
    return Fit(region, Box(left, top, left + width, top + height))


def _middle(region: Box, preparation: Preparation) -> Span:
    """What is left after resizing to whole pixels and then cropping, as timm does."""
    (width, height), wanted = region.size, preparation.size
    least = Size(*(math.floor(side / preparation.crop_fraction) for side in wanted))
    if least.width * height >= least.height * width:
        resized = Size(least.width, least.width * height // width)
    else:
        resized = Size(least.height * width // height, least.height)
    left, top = (round((ours - its) / 2) for ours, its in zip(resized, wanted, strict=True))
    return (
        region.left + left * width / resized.width,
        region.top + top * height / resized.height,
        region.left + (left + wanted.width) * width / resized.width,
        region.top + (top + wanted.height) * height / resized.height,
    )
