"""Image files of mixed sizes and modes, and folders of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import ExifTags, Image, ImageOps

from sequoia_like.core.errors import UserError, warn

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__"}
_GREY_MODES = ("1", "L", "LA", "I;16", "I;16B")
_LARGEST_UNASKED_SIDE = 224


@dataclass(frozen=True)
class ImageFormat:
    is_grey: bool
    height: int
    width: int

    @classmethod
    def suiting(cls, images: Iterable[Image.Image], size: Sequence[int] | None) -> Self:
        """Images of one size keep it. Others get their median size, up to 224 pixels."""
        modes, sizes = set(), []
        for image in images:
            modes.add(image.mode)
            is_turned = (
                image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            )
            sizes.append(image.size if is_turned else image.size[::-1])
        if size is None:
            median = np.median(sizes, axis=0)
            scale = 1 if len(set(sizes)) == 1 else min(1, _LARGEST_UNASKED_SIDE / median.max())
            size = (median * scale).round().clip(min=1).astype(int).tolist()
        return cls(modes <= set(_GREY_MODES), size[0], size[-1])

    def pixels(self, image: Image.Image) -> np.ndarray:
        """uint8, channels first."""
        image = ImageOps.exif_transpose(image)
        if image.mode in ("I", "F"):
            raise ValueError("its 32-bit pixels have no known range; save it with 8 or 16 bits")
        if image.mode.startswith("I;16"):
            # Converting would clip the values, not scale them.
            image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
        elif image.has_transparency_data:
            # Dropping the transparency would turn a black drawing into a black square.
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        image = image.convert("L" if self.is_grey else "RGB").resize(
            (self.width, self.height), Image.Resampling.BILINEAR
        )
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def visible(folder: Path) -> list[Path]:
    paths = sorted(folder.iterdir())
    return [
        path
        for path in paths
        if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_FILES
    ]


def _files_below(folder: Path) -> list[Path]:
    return [
        file
        for path in visible(folder)
        for file in (_files_below(path) if path.is_dir() else [path])
    ]


class ImageFolder:
    """A folder for each class. An item is an image that has not been decoded yet, and its class."""

    def __init__(self, root: Path) -> None:
        self.paths: list[Path] = []
        self.labels: list[Any] = []
        skipped = [path for path in visible(root) if path.suffix.lower() in _SUFFIXES]
        for folder in (path for path in visible(root) if path.is_dir()):
            files = _files_below(folder)
            images = [path for path in files if path.suffix.lower() in _SUFFIXES]
            if not images:
                raise UserError(f"The class folder {folder} has no images.")
            skipped += sorted(set(files) - set(images))
            self.paths += images
            self.labels += [folder.name] * len(images)
        if not self.paths:
            raise UserError(
                f"{root} has no IDX files, no train and test tables, and no folders of images."
            )
        inner = [
            {path.name for path in visible(root / label)} for label in dict.fromkeys(self.labels)
        ]
        if all(names == inner[0] for names in inner) and all(
            path.parent.parent != root for path in self.paths
        ):
            raise UserError(
                f"The classes of {root} would be {sorted(set(self.labels))}, which hold only the "
                "folders "
                f"{sorted(inner[0])[:5]}. Give the folder of class folders, or one with train "
                "and test."
            )
        if skipped:
            warn(
                f"Skipping {len(skipped)} files that are not images in a class folder, such as "
                f"{skipped[0]}."
            )
        # So that class 10 does not come before class 2.
        if all(label.isdecimal() and str(int(label)) == label for label in self.labels):
            self.labels = list(map(int, self.labels))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Image.Image, Any]:
        try:
            return Image.open(self.paths[index]), self.labels[index]
        except (OSError, Image.DecompressionBombError) as error:
            raise UserError(f"Cannot read the image {self.paths[index]}: {error}.") from error


def split_folders(root: Path) -> list[Path]:
    """`[root]`, or its training folder and then its test folder if it has one."""
    folders = {path.name.lower(): path for path in visible(root) if path.is_dir()}
    held_out = [
        folders[name]
        for name in ("test", "testing", "val", "valid", "validation")
        if name in folders
    ]
    if "training" in folders and "train" not in folders:
        folders["train"] = folders.pop("training")
    # A class may be called train.
    if "train" not in folders or not any(path.is_dir() for path in visible(folders["train"])):
        return [root]
    used = [folders["train"], *held_out[:1]]
    if unused := [path.name for path in folders.values() if path not in used]:
        warn(
            f"In {root}, only {' and '.join(path.name for path in used)} are used, not "
            f"{', '.join(unused)}."
        )
    return used
