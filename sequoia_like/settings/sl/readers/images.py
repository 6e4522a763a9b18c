"""Images of mixed sizes, modes and depths, as arrays of one shape and type."""

import io
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import ExifTags, Image, ImageOps

from sequoia_like.core.errors import UserError, warn
from sequoia_like.settings.sl.sample_format import GREY

# What Pillow raises for a file that is missing, cut short or no image.
DECODING_ERRORS = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
_LARGEST_UNASKED_SIDE = 224
_FULL = 2**16 - 1
_CAMERA_DEPTHS = (8, 10, 12, 14, 16)
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def _stored_mode(image: Image.Image) -> str:
    """How a file that is not decoded yet holds its pixels, such as RGB;16B."""
    for *_, arguments in getattr(image, "tile", None) or ():
        return str(arguments[0] if isinstance(arguments, tuple) else arguments)
    return image.mode


def _is_deep_grey(image: Image.Image) -> bool:
    # Pillow widens the 16 bits of a PGM file to 32.
    return image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")


def _is_deep_colour(image: Image.Image) -> bool:
    is_usual = re.fullmatch(r"RGBA?;16[BLN]", _stored_mode(image))
    return bool(is_usual and getattr(image, "filename", None))


def is_deep(image: Image.Image) -> bool:
    return _is_deep_grey(image) or _is_deep_colour(image)


def _loses_depth(image: Image.Image) -> bool:
    if is_deep(image):
        return False
    if image.format == "PPM" and image.mode == "RGB":
        return any(tile[0] != "raw" and tile[3][-1] > 255 for tile in getattr(image, "tile", ()))
    return bool(re.search(r";16[BLN]", _stored_mode(image)))


def _upright(image: Any) -> Image.Image:
    # Given a file's name, Pillow maps a turned TIFF into memory with its sides swapped.
    if image.format == "TIFF" and image.tile and image.filename:
        tile, image = image.tile, Image.open(io.BytesIO(Path(image.filename).read_bytes()))
        image.tile = tile
    return ImageOps.exif_transpose(image)


def _upright_size(image: Any) -> tuple[int, int]:
    """The height and the width."""
    if image.getexif().get(ExifTags.Base.Orientation) not in (5, 6, 7, 8):
        return image.height, image.width
    # Whether the size of a TIFF file is turned already depends on Pillow's version.
    return _upright(image).size[::-1] if image.format == "TIFF" else image.size


def _deep_colour(image: Any) -> np.ndarray:
    """Pillow keeps each value's high byte. Told the other byte order, it keeps the low one."""
    stored = _stored_mode(image)
    swapped = stored[:-1] + _OTHER_BYTE_ORDER[stored[-1]]
    halves: list[Any] = [Image.open(image.filename) for _ in range(2)]
    for number, tile in enumerate(halves[1].tile):
        arguments = (swapped, *tile[3][1:]) if isinstance(tile[3], tuple) else swapped
        # A named tuple from Pillow 11 on.
        halves[1].tile[number] = getattr(tile, "_make", tuple)((*tile[:3], arguments))
    high, low = (np.asarray(_upright(half), np.float32) for half in halves)
    values = 256 * high + low
    opacity = values[..., 3:] / _FULL if image.mode == "RGBA" else 1
    return values[..., :3] * opacity + _FULL * (1 - opacity)


@dataclass(frozen=True)
class ImageFormat:
    is_grey: bool
    height: int
    width: int
    # The bits of a value in the images: 8, 16 or both.
    depths: frozenset[int] = frozenset({8})

    @classmethod
    def suiting(cls, images: Iterable[Image.Image], size: Sequence[int] | None) -> Self:
        """Images of one size keep it. Others get their median size, up to 224 pixels."""
        is_grey, depths, sizes, losses = True, set(), [], {}
        for image in images:
            is_grey &= image.mode in ("1", "L", "LA") or _is_deep_grey(image)
            depths.add(16 if is_deep(image) else 8)
            name = getattr(image, "filename", None) or "one in the dataset"
            if _loses_depth(image):
                losses["Pillow reads some of the 16-bit colour images with only 8 bits"] = name
            if image.format != "MPO" and getattr(image, "is_animated", False):
                losses["Of images with several frames or pages, only the first is read"] = name
            if size is None:
                sizes.append(_upright_size(image))
        for loss, name in losses.items():
            warn(f"{loss}. An example is {name}.")
        if size is None:
            median = np.median(sizes, axis=0)
            scale = 1 if len(set(sizes)) == 1 else min(1, _LARGEST_UNASKED_SIDE / median.max())
            size = (median * scale).round().clip(min=1).astype(int).tolist()
        return cls(is_grey, size[0], size[-1], frozenset(depths))

    def pixel_max(self, brightest: int) -> int:
        """Cameras save 10, 12 or 14 bits in files of 16, which would look black at that scale."""
        if 8 in self.depths:
            return _FULL if 16 in self.depths else 255
        return next(2**bits - 1 for bits in _CAMERA_DEPTHS if brightest < 2**bits)

    def pixels(self, image: Image.Image) -> np.ndarray:
        """Channels first: uint16 if any of the images has 16 bits, and otherwise uint8."""
        keeps_depth = 16 in self.depths
        if keeps_depth and _is_deep_colour(image):
            return self._resized_deep(_deep_colour(image))
        if _is_deep_grey(image):
            values = np.asarray(_upright(image))
            if keeps_depth:
                return self._resized_deep(values)
            # Converting would clip the values, not scale them.
            image = Image.fromarray((values / 257).round().astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise UserError("its 32-bit pixels have no known range; save it with 8 or 16 bits")
        image = _upright(image)
        if image.has_transparency_data:
            # Dropping the transparency would turn a black drawing into a black square.
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        pixels = self._resized(image.convert("L" if self.is_grey else "RGB"))
        pixels = np.atleast_3d(pixels).transpose(2, 0, 1)
        return pixels.astype(np.uint16) * 257 if keeps_depth else pixels

    def _resized(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((self.width, self.height), Image.Resampling.BILINEAR))

    def _resized_deep(self, values: np.ndarray) -> np.ndarray:
        channels = np.atleast_3d(values).astype(np.float32).transpose(2, 0, 1)
        if self.is_grey and len(channels) == 3:
            channels = np.tensordot(np.array([GREY], np.float32), channels, 1)
        resized = np.stack([self._resized(Image.fromarray(channel)) for channel in channels])
        shape = (1 if self.is_grey else 3, self.height, self.width)
        return np.broadcast_to(resized.round().astype(np.uint16), shape)
