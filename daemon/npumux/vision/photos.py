"""JPEG and PNG files: checked when they arrive, and decoded when an engine is free for them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from npumux.core.errors import InvalidRequest, NpumuxError, OverLimit
from npumux.core.pictures import Box, Size
from npumux.vision.frames import Frame, check_pixels, in_mode

MOST_JPEG_SCANS = 100  # each is a pass over the whole picture, and encoders make about ten

Image.MAX_IMAGE_PIXELS = None  # ours is the limit, and its message names the cure
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors leave megabytes of XMP

_FORMATS = "JPEG", "PNG"
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_UPRIGHT_BY_ORIENTATION: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Photo:
    """A file that is whole and within the limit, as far as that shows without decoding it."""

    def __init__(self, content: bytes, most_pixels: int, name: str = "the picture") -> None:
        self._content = content
        self._name = name
        with self._explaining_errors(), Image.open(BytesIO(content), formats=_FORMATS) as image:
            check_pixels(Size(*image.size), most_pixels)
            self.pixel_count = image.width * image.height
            if image.format == "PNG":
                image.verify()
            else:
                _check_scans(content)

    def decode(self) -> Image.Image:
        """Upright, with 8 bits a value, in mode "RGB" or "L". Alpha is dropped."""
        with self._explaining_errors():
            image: Image.Image = Image.open(BytesIO(self._content), formats=_FORMATS)
            image.load()
            orientation = _orientation(image)
            image.info.clear()  # Pillow warns of a transparency that it is to drop
            if image.mode.startswith("I"):  # which it would clip, not scale
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = in_mode(image, "L" if image.mode in ("1", "L", "LA") else "RGB")
            turn = _UPRIGHT_BY_ORIENTATION.get(orientation)
            return image if turn is None else image.transpose(turn)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except NpumuxError:
            raise
        except UnidentifiedImageError:
            raise InvalidRequest(
                f"{self._name} is not a JPEG or PNG that can be read: it has {len(self._content)} "
                f"bytes and starts {self._content[:12]!r}; convert it to one of those"
            ) from None
        except Exception as error:  # Pillow's readers raise whatever a damaged file leads them to
            raise InvalidRequest(
                f"{self._name} is damaged ({error}); copy or save it again"
            ) from None


class DecodedFrame(Frame):
    def __init__(self, photo: Photo) -> None:
        self._image = photo.decode()
        self.size = Size(*self._image.size)

    def cut(self, box: Box, mode: str) -> Image.Image:
        return in_mode(self._image if box.size == self.size else self._image.crop(box), mode)


def _orientation(image: Image.Image) -> object:
    with suppress(Exception):  # viewers too show a picture whose EXIF is broken
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def _check_scans(content: bytes) -> None:
    """Segments give their length, and the coded data between them holds no marker."""
    at, scans = 2, 0
    while scans <= MOST_JPEG_SCANS:
        if not (marker := _MARKER.search(content, at)):
            raise ValueError("it is cut short")
        if marker[0] == _END_OF_IMAGE:
            return
        scans += marker[0] == _START_OF_SCAN
        at = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
    raise OverLimit(f"a JPEG has over {MOST_JPEG_SCANS} scans; save it again")
