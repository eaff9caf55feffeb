"""One region of a frame, on its way to a model."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from npumux.core.engine import Work
from npumux.core.pictures import Box, Preparation
from npumux.core.tensors import Array
from npumux.vision.frames import Frame
from npumux.vision.geometry import fit


class Cutout:
    def __init__(self, frame: Frame, region: Box, preparation: Preparation) -> None:
        self.frame = frame
        self.region = region
        self.preparation = preparation
        self.mode = "L" if preparation.channels == "gray" else "RGB"
        self.fit = fit(region, preparation)  # an engine that resizes for itself corrects this

    def tensor(self, dtype: np.dtype[Any]) -> Array:
        """The model's input as the host makes it, with a batch axis of 1."""
        preparation, (source, target) = self.preparation, self.fit
        filter = Image.Resampling[(preparation.filter or "bilinear").upper()]
        image = self.frame.resized(self.region, source, target.size, self.mode, filter)
        bands = image.split()[:: -1 if preparation.channels == "bgr" else 1]
        (width, height), depth = preparation.size, len(bands)
        if preparation.channels_last:
            tensor = np.empty((1, height, width, depth), dtype)
            planes = tensor[0].transpose(2, 0, 1)
        else:
            tensor = np.empty((1, depth, height, width), dtype)
            planes = tensor[0]
        for plane, band, table in zip(planes, bands, levels(preparation, dtype), strict=True):
            if target.size != preparation.size:
                plane.fill(table[preparation.pad_value])
            inside = plane[target.top : target.bottom, target.left : target.right]
            table.take(np.asarray(band), out=inside, mode="wrap")  # "raise" would buffer `out`
        return tensor


@dataclass(eq=False, slots=True, kw_only=True)
class PictureWork(Work):
    """For an engine that may do the resizing itself. It has a cutout in place of inputs."""

    cutout: Cutout


@lru_cache(maxsize=64)
def levels(preparation: Preparation, dtype: np.dtype[Any]) -> Array:
    """For each channel, what the model gets for each of the 256 values of a pixel."""
    mean, std = (np.array(each)[:, np.newaxis] for each in (preparation.mean, preparation.std))
    real = (np.arange(256) - mean) / std
    if dtype.kind != "f":
        real = real.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    table: Array = real.astype(dtype)
    return table
