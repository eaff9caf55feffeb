"""A camera's frames, in each pixel format. No pixel outside a given box is read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from PIL import Image

from npumux.core.errors import InvalidRequest, OverLimit
from npumux.core.pictures import Box, Size
from npumux.core.tensors import Array, Shape
from npumux.vision.geometry import Span

LONGEST_SIDE = 65535  # as in a JPEG. Resizing takes memory for each row, however short it is.

# The bytes along the last axis, and Pillow's name for their order.
_RGB_FORMATS = {
    "rgb": (3, "RGB"),
    "bgr": (3, "BGR"),
    "rgba": (4, "RGBX"),
    "gray": (1, "L"),
    "rgb565": (2, "BGR;16"),
}
_YUV_FORMATS = {"yuyv": 2, "nv12": 1, "i420": 1}
PIXEL_FORMATS = (*_RGB_FORMATS, *_YUV_FORMATS)

# BT.601 with luma from 16 to 235, which is what V4L2 and OpenCV assume of a camera.
_YUV_TO_RGB = tuple(
    weight
    for u, v in ((0, 1.596027), (-0.391762, -0.812968), (2.017232, 0))
    for weight in (255 / 219, u, v, -16 * 255 / 219 - 128 * (u + v))
)


class Frame(ABC):
    """Any thread may use one."""

    size: Size
    two_byte_form: str | None = None  # "rgb565" or "yuyv", if `two_bytes_into` loses nothing

    @abstractmethod
    def cut(self, box: Box, mode: str) -> Image.Image:
        """In Pillow's mode "RGB" or "L"."""

    def resized(
        self, box: Box, part: Span, size: Size, mode: str, filter: Image.Resampling
    ) -> Image.Image:
        """`part` lies within `box`, and the filter reaches no further than that."""
        return self.cut(box, mode).resize(size, filter, _within(part, box))

    def two_bytes_into(self, box: Box, out: Array) -> None:
        """For YUV, the box must start and end at even columns."""
        raise NotImplementedError


class RgbFrame(Frame):
    def __init__(self, pixels: Array, pixel_format: str) -> None:
        self.size = Size(pixels.shape[1], pixels.shape[0])
        self.two_byte_form = pixel_format if pixel_format == "rgb565" else None
        self._pixels = pixels
        self._order = _RGB_FORMATS[pixel_format][1]

    def cut(self, box: Box, mode: str) -> Image.Image:
        own_mode = "L" if self._order == "L" else "RGB"
        pixels = np.ascontiguousarray(_window(self._pixels, box))
        return in_mode(Image.frombytes(own_mode, box.size, pixels.data, "raw", self._order), mode)

    def two_bytes_into(self, box: Box, out: Array) -> None:
        out[...] = _window(self._pixels, box)


class YuvFrame(Frame):
    two_byte_form = "yuyv"

    def __init__(self, pixels: Array, pixel_format: str) -> None:
        self.size = width, height = size_of((1, *pixels.shape), pixel_format)
        self._rows_per_chroma = 1 if pixel_format == "yuyv" else 2
        self._luma = pixels[:height, :, 0]
        if pixel_format == "yuyv":
            self._chroma = pixels[:, 0::2, 1], pixels[:, 1::2, 1]
        elif pixel_format == "nv12":
            self._chroma = pixels[height:, 0::2, 0], pixels[height:, 1::2, 0]
        else:
            planes = pixels[height:].reshape(2, height // 2, width // 2)
            self._chroma = planes[0], planes[1]

    def cut(self, box: Box, mode: str) -> Image.Image:
        return self.resized(box, box, box.size, mode, Image.Resampling.NEAREST)

    def resized(
        self, box: Box, part: Span, size: Size, mode: str, filter: Image.Resampling
    ) -> Image.Image:
        # Plane by plane, so that only the pixels of the result are converted.
        steps = 2, self._rows_per_chroma
        planes = [_resized_plane(self._luma, (1, 1), box, part, size, filter)]
        planes += (_resized_plane(each, steps, box, part, size, filter) for each in self._chroma)
        return in_mode(Image.merge("RGB", planes).convert("RGB", _YUV_TO_RGB), mode)

    def two_bytes_into(self, box: Box, out: Array) -> None:
        rows = np.arange(box.top, box.bottom) // self._rows_per_chroma
        out[..., 0] = _window(self._luma, box)
        for first, plane in enumerate(self._chroma):
            out[:, first::2, 1] = plane[rows, box.left // 2 : box.right // 2]


def raw_frames(batch: Array, pixel_format: str) -> Sequence[Frame]:
    kind = YuvFrame if pixel_format in _YUV_FORMATS else RgbFrame
    return [kind(pixels, pixel_format) for pixels in batch]


def size_of(shape: Shape, pixel_format: str) -> Size:
    """Of each frame in a batch of this shape. Raises unless the shape suits the format."""
    depth = _YUV_FORMATS.get(pixel_format) or _RGB_FORMATS[pixel_format][0]
    is_planar = pixel_format in ("nv12", "i420")
    form = f"[N, {'H * 3 / 2' if is_planar else 'H'}, W, {depth}]"
    if len(shape) != 4 or shape[3] != depth or 0 in shape or (is_planar and shape[1] % 3):
        raise InvalidRequest(f"expected {pixel_format} frames of shape {form}, got {list(shape)}")
    if pixel_format in _YUV_FORMATS and shape[2] % 2:
        raise InvalidRequest(f"expected {pixel_format} frames of an even width, got {shape[2]}")
    return Size(shape[2], shape[1] * 2 // 3 if is_planar else shape[1])


def check_pixels(size: Size, most_pixels: int) -> None:
    if max(size) > LONGEST_SIDE:
        raise OverLimit(f"a picture has a side of {max(size)}, over {LONGEST_SIDE}; shrink it")
    if size.width * size.height > most_pixels:
        raise OverLimit(
            f"a picture of {size.width}x{size.height} is over the limit of {most_pixels / 1e6:g} "
            "megapixels; shrink it or raise limits.megapixels"
        )


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def _window(pixels: Array, box: Box) -> Array:
    return pixels[box.top : box.bottom, box.left : box.right]


def _within(part: Span, box: Box) -> Span:
    return part[0] - box.left, part[1] - box.top, part[2] - box.left, part[3] - box.top


def _resized_plane(
    plane: Array, steps: tuple[int, int], box: Box, part: Span, size: Size, filter: Image.Resampling
) -> Image.Image:
    """The plane has one value for every `steps` columns and rows of the frame."""
    x, y = steps
    box = Box(box.left // x, box.top // y, -(-box.right // x), -(-box.bottom // y))
    part = part[0] / x, part[1] / y, part[2] / x, part[3] / y
    image = Image.fromarray(np.ascontiguousarray(_window(plane, box)))
    return image.resize(size, filter, _within(part, box))
