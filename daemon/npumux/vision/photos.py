"""JPEG and PNG files: checked when they arrive, and decoded when an engine is free for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from npumux.core.errors import InvalidRequest, NpumuxError, OverLimit
from npumux.core.pictures import Box, Size
from npumux.vision.frames import Frame, check_pixels, in_mode

MOST_JPEG_SCANS = 100  # each is a pass over the whole picture, and encoders make about ten

Image.MAX_IMAGE_PIXELS = None  # ours is the limit, and its message names the cure

_FORMATS = "JPEG", "PNG"
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_UPRIGHT_BY_ORIENTATION = {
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
        file = BytesIO(content)
        with self._explaining_errors(), Image.open(file, formats=_FORMATS) as image:
            check_pixels(Size(*image.size), most_pixels)
            self.pixel_count = image.width * image.height
            if image.format == "PNG":
                image.verify()
            else:
                _check_scans(content, file.tell())

    def decode(self) -> Image.Image:
        """Upright, with 8 bits a value, in mode "RGB" or "L". Alpha is dropped."""
        with self._explaining_errors():
            image: Image.Image = Image.open(BytesIO(self._content), formats=_FORMATS)
            image.load()
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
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


def _check_scans(content: bytes, start: int) -> None:
    """Coded data cannot hold a marker's bytes, so a search finds them."""
    if (end := content.find(_END_OF_IMAGE, start)) < 0:
        raise ValueError("it is cut short")
    if content.count(_START_OF_SCAN, start, end) >= MOST_JPEG_SCANS:
        raise OverLimit(f"a JPEG has over {MOST_JPEG_SCANS} scans; save it again")
