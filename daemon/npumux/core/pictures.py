"""What a model wants done to a picture, and how its outputs are to be read."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Size(NamedTuple):
    width: int
    height: int


class Box(NamedTuple):
    """Whole pixels. The right and bottom edges lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> Size:
        return Size(self.right - self.left, self.bottom - self.top)


class Resize(StrEnum):
    STRETCH = "stretch"
    PAD = "pad"  # keeps the aspect ratio, with the picture in the middle
    PAD_CORNER = "pad_corner"  # the same, with the picture at the top left
    CROP = "crop"  # keeps the aspect ratio, and takes the middle


@dataclass(frozen=True)
class Preparation:
    """From a picture to a model's input, which is (pixel - mean) / std."""

    size: Size
    channels: str  # "rgb", "bgr" or "gray"
    channels_last: bool
    mean: tuple[float, ...]  # one for each channel, in the model's order, as is the next
    std: tuple[float, ...]
    resize: Resize = Resize.STRETCH
    crop_fraction: float = 1.0
    pad_value: int = 0
    filter: str | None = None  # None accepts whichever is at hand
    on_dongle: bool = True


class Head(StrEnum):
    V3 = "yolov3"
    V5 = "yolov5"
    X = "yolox"
    V8 = "yolov8"


class Thresholds(NamedTuple):
    score: float = 0.25
    iou: float = 0.45
    most: int = 300


@dataclass(frozen=True)
class Detection:
    head: Head
    input_size: Size
    thresholds: Thresholds
    # For each grid, the finest first: the width and height of each anchor in turn.
    anchors: tuple[tuple[float, ...], ...] | None = None
    sigmoid: bool | None = None  # whether the scores still need one; None goes by their sign
    class_count: int = 0  # as many as there are labels, if there are any


@dataclass(frozen=True)
class Vision:
    preparation: Preparation | None = None
    obstacle: str = ""  # why there is none
    labels: tuple[str, ...] = ()
    softmax: bool = False
    detection: Detection | None = None

    def labels_for(self, classes: int) -> tuple[str, ...]:
        """A model's other outputs have other classes, which these labels would misname."""
        return self.labels if len(self.labels) == classes else ()
