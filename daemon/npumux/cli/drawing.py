"""Draws a detector's boxes on the picture that it saw."""

import colorsys
import sys
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from npumux.cli.terminal import plain
from npumux.vision.photos import Photo
from npumux_client import Detection

_GOLDEN_RATIO = 0.618034  # steps of it keep neighbouring classes far apart in hue


def draw(content: bytes, detections: Sequence[Detection]) -> Image.Image:
    """The daemon has accepted the file, so it is within that limit."""
    image = Photo(content, most_pixels=sys.maxsize).decode().convert("RGB")
    pen, thickness = ImageDraw.Draw(image), max(2, round(max(image.size) / 300))
    font = ImageFont.load_default(6 * thickness)
    for found in reversed(detections):  # the best on top
        hue = found.class_id * _GOLDEN_RATIO % 1
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.65, 1))
        pen.rectangle(found.box, outline=colour, width=thickness)
        caption = plain(f"{found.label} {found.score:.2f}")
        width, height = pen.textlength(caption, font) + 2 * thickness, 8 * thickness
        left = max(0, min(found.box.left, image.width - width))
        top = max(0, found.box.top - height)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left + thickness, top), caption, "black", font)
    return image
