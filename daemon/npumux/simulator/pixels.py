"""The image pre-processor: crop, convert, resize, pad and normalise, in the firmware's order.

The real one's filter, colour matrix and padding are not published. This one interpolates between
four pixels, takes YUV for BT.601 with luma from 16 to 235, and pads with black.
"""

from collections.abc import Sequence

import numpy as np

from npumux.core.tensors import Array
from npumux.simulator.jobs import PIXEL_BYTES, Image

_RGB565, _RGBA, _GREY = 0x60, 0x0D, 0x20
# Where Y0, Cb, Y1 and Cr lie among the four bytes of two pixels.
_YUV422 = {
    0x2F: (0, 1, 2, 3),
    0x30: (3, 2, 1, 0),
    0x31: (3, 0, 1, 2),
    0x32: (2, 3, 0, 1),
    0x33: (2, 1, 0, 3),
    0x34: (1, 2, 3, 0),
    0x35: (1, 0, 3, 2),
    0x36: (0, 3, 2, 1),
    0x37: (0, 1, 2, 3),
}
_SUBTRACTS, _HALVES = (1, 2, 5, 7), (3, 6, 7)


def preprocess(image: Image, payload: bytes, record: Sequence[int], channels: int) -> Array:
    """The NPU's int8 input as channels, rows and columns. `record` is what the result reports."""
    width, height, new_width, new_height, top, bottom, left, right, *_, x, y, _, _ = record
    pixels = _rgb(image, payload)[y : y + height, x : x + width]
    if channels == 1:
        pixels = (pixels * (0.299, 0.587, 0.114)).sum(axis=2, keepdims=True)
    pixels = _stretch(_stretch(pixels, new_height).swapaxes(0, 1), new_width).swapaxes(0, 1)
    padding = (top, bottom), (left, right), (0, max(0, channels - pixels.shape[2]))
    values = np.pad(pixels.round().astype(np.int16), padding)[..., :channels]
    if image.normalization in _SUBTRACTS:
        values -= 128
    if image.normalization in _HALVES:
        values >>= 1
    return np.ascontiguousarray(values.astype(np.int8).transpose(2, 0, 1))


def _rgb(image: Image, payload: bytes) -> Array:
    width, height = image.size
    count = width * height
    size_bytes = count * PIXEL_BYTES[image.pixel_format] if image.pixel_format in PIXEL_BYTES else 0
    # The firmware reads a whole picture, whatever has arrived.
    data = np.frombuffer(payload.ljust(size_bytes or 2 * count, b"\0"), np.uint8)
    if image.pixel_format == _RGBA:
        return data[:size_bytes].reshape(height, width, 4)[..., :3]
    if image.pixel_format == _GREY:
        return data[:size_bytes].reshape(height, width, 1).repeat(3, axis=2)
    if image.pixel_format == _RGB565:
        word = data[:size_bytes].view("<u2").reshape(height, width, 1)
        masks = np.array([31, 63, 31])
        pixels: Array = (word >> np.array([11, 5, 0]) & masks) * (255 / masks)
        return pixels
    if order := _YUV422.get(image.pixel_format):
        y0, cb, y1, cr = (
            data[:size_bytes].reshape(height, width // 2, 4).transpose(2, 0, 1)[[*order]]
        )
        luma = np.stack([y0, y1], axis=2).reshape(height, width)
    else:
        luma = data[:count].reshape(height, width)
        cb, cr = data[count : count * 3 // 2].reshape(2, height // 2, width // 2).repeat(2, axis=1)
    grey, blue, red = 1.164 * (luma - 16.0), cb.repeat(2, 1) - 128.0, cr.repeat(2, 1) - 128.0
    planes = grey + 1.596 * red, grey - 0.392 * blue - 0.813 * red, grey + 2.017 * blue
    return np.stack(planes, axis=2).clip(0, 255)


def _stretch(pixels: Array, length: int) -> Array:
    """Along the first axis."""
    last = len(pixels) - 1
    places = ((np.arange(length) + 0.5) * len(pixels) / length - 0.5).clip(0, last)
    before = places.astype(int)
    weights = (places - before).astype(np.float32)[:, np.newaxis, np.newaxis]
    stretched: Array = (
        pixels[before] * (1 - weights) + pixels[np.minimum(before + 1, last)] * weights
    )
    return stretched
