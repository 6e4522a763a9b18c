"""Which files in a tree of folders are the images, and what their classes and tasks are."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.phrases import counted
from sequoia_like.settings.sl.readers import label_lists

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
HELD_OUT = ("test", "testing", "val", "valid", "validation")
# What Windows, macOS, Linux and the makers of network drives leave in folders.
_SYSTEM_FILES = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
    *("__macosx", "icon\r", "__pycache__", "lost+found"),
    *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb"),
}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def visible(folder: Path) -> list[Path]:
    try:
        paths = [
            path
            for path in sorted(folder.iterdir())
            if not path.name.startswith(".")
            and not path.name.endswith("Zone.Identifier")
            and path.name.lower() not in _SYSTEM_FILES
        ]
        # A missing image is named later, with the other broken ones.
        dangling = [path for path in paths if not is_image(path) and not path.exists()]
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    if dangling:
        raise UserError(f"{dangling[0]} is a link that leads nowhere. Repair it, or remove it.")
    return paths


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.is_dir()]


def files_below(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    if (real := folder.resolve()) in above:
        raise UserError(f"{folder} is a link to a folder that it lies in.")
    return [
        file
        for path in visible(folder)
        for file in (files_below(path, (*above, real)) if path.is_dir() else [path])
    ]


class _Sample(NamedTuple):
    # A Path takes several times the memory, which counts beside a small image.
    path: str
    label: str
    task: str | None = None


class ImageFolder:
    """An item is an image that has not been decoded yet, its class and perhaps its task."""

    def __init__(self, paths: list[str], *columns: list[Any]) -> None:
        self.paths, self._columns = paths, columns

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return Image.open(self.paths[index]), *(column[index] for column in self._columns)

    def names(self, index: int) -> tuple[Any, ...]:
        return tuple(column[index] for column in self._columns)


def _split_folders(root: Path) -> list[Path]:
    """`[root]`, or its training folder and then its test folder if it has one."""
    folders = {path.name.lower(): path for path in _subfolders(root)}
    held_out = [folders[name] for name in HELD_OUT if name in folders]
    if "training" in folders and "train" not in folders:
        folders["train"] = folders.pop("training")
    # A class may be called train.
    if "train" not in folders or not _subfolders(folders["train"]):
        return [root]
    # The test images of ImageNet and Tiny ImageNet have no labels.
    held_out.sort(key=lambda folder: (_label_list(folder) is None, _is_unsorted(folder)))
    used = [folders["train"], *held_out[:1]]
    if unused := [path.name for path in folders.values() if path not in used]:
        warn(
            f"In {root}, only {' and '.join(path.name for path in used)} are used, not "
            f"{', '.join(unused)}."
        )
    return used


def _is_unsorted(folder: Path) -> bool:
    return [path.name for path in _subfolders(folder)] in ([], ["images"])


def _label_list(folder: Path) -> Path | None:
    return label_lists.label_list(folder) if _is_unsorted(folder) else None


def _check_level(root: Path, samples: Sequence[_Sample]) -> None:
    """Folders that recur in several of the would-be classes look more like the classes."""
    folders = Counter((s.label, s.path.rpartition(os.sep)[0]) for s in samples)
    places = {
        (label, Path(folder).relative_to(root).parts[1:]): count
        for (label, folder), count in folders.items()
    }
    nested = {place: count for place, count in places.items() if place[1]}
    if 2 * sum(nested.values()) <= len(samples):
        return
    # A level that all have, such as CLASS/images/, says nothing.
    common = set.intersection(*(set(inner) for _, inner in nested))
    pairs = {(label, name) for label, inner in nested for name in inner if name not in common}
    owners, labels = Counter(name for _, name in pairs), sorted({label for label, _ in places})
    if not owners:
        return
    doubt = (
        f"The classes of {root} would be {labels[:5]}, which hold further folders, such as "
        f"{sorted(owners, key=lambda name: (-owners[name], name))[:5]}."
    )
    choice = "set folder_layout to task/class, class/task or class"
    if len(labels) == 1 or max(owners.values()) > 1:
        raise UserError(f"{doubt} Give the folder of class folders, or {choice}.")
    warn(f"{doubt} To say which level holds the classes, {choice}.")


class _Walk:
    """Gathers the samples of a tree, and the files that belong to no class."""

    def __init__(self, layout: str | None) -> None:
        self._layout = layout
        self.skipped: list[Path] = []

    def parts(self, root: Path) -> list[list[_Sample]]:
        """All the samples, or the training and the test samples."""
        folders = _split_folders(root)
        if self._layout in (None, "class"):
            return [self._one_level(folders[0]), *map(self._test_set, folders[1:])]
        parts = []
        for folder in folders:
            if folder != folders[0] and not any(map(_subfolders, _subfolders(folder))):
                # One level only, as in a test set that all tasks share.
                parts.append(self._test_set(folder))
                continue
            tops = [self._below(top) for top in self._level(folder)]
            if len({len(top) for top in tops}) > 1 or (len(tops[0]) > 1 and len(folders) > 1):
                raise UserError(
                    f"Put train and test folders either in {root}, or in each of its folders."
                )
            parts += [[s for top in part for s in top] for part in zip(*tops, strict=True)]
        return parts

    def _level(self, folder: Path) -> list[Path]:
        if not (folders := _subfolders(folder)):
            hint = " Put its images into a folder that is named after their class."
            raise UserError(
                f"{folder} has no IDX files, no train and test tables, and no folders of images."
                + hint * any(map(is_image, visible(folder)))
                if self._layout is None
                else f"{folder} has no folders, but folder_layout is {self._layout}."
            )
        self.skipped += [p for p in visible(folder) if is_image(p) and p not in folders]
        return folders

    def _images(self, folder: Path) -> list[Path]:
        files = files_below(folder)
        if not (images := list(filter(is_image, files))):
            raise UserError(f"The class folder {folder} has no images.")
        # Tiny ImageNet has one beside each class's images.
        boxes = f"{folder.name}_boxes.txt"
        self.skipped += [path for path in files if not is_image(path) and path.name != boxes]
        return images

    def _samples(self, folder: Path) -> list[_Sample]:
        return [
            _Sample(str(path), top.name)
            for top in self._level(folder)
            for path in self._images(top)
        ]

    def _one_level(self, folder: Path) -> list[_Sample]:
        if path := _label_list(folder):
            labels = label_lists.listed_labels(path, list(filter(is_image, files_below(folder))))
            return [_Sample(str(image), label) for image, label in labels.items()]
        samples = self._samples(folder)
        if self._layout is None:
            _check_level(folder, samples)
        return samples

    def _test_set(self, folder: Path) -> list[_Sample]:
        if not (_subfolders(folder) or _label_list(folder)):
            raise UserError(
                f"{folder} has no folders of images, so its classes are unknown. Sort its images "
                f"into a folder for each class, or put ImageNet's {label_lists.KAGGLE} in it. To "
                "hold out test images from the training folder instead, give that as dataset."
            )
        return self._one_level(folder)

    def _below(self, top: Path) -> list[list[_Sample]]:
        """The parts of one folder in the upper of two levels."""
        inner = _subfolders(top)
        # As in Office-31's DOMAIN/images/CLASS, or an archive unpacked in a folder of its name.
        is_wrapped = len(inner) == 1 and inner[0].name in ("images", top.name)
        start = inner[0] if is_wrapped and _subfolders(inner[0]) else top
        return [
            [
                _Sample(path, name, top.name)
                if self._layout == "task/class"
                else _Sample(path, top.name, name)
                for path, name, _ in self._samples(folder)
            ]
            for folder in _split_folders(start)
        ]


def image_folders(root: Path, layout: str | None) -> list[ImageFolder]:
    """One for all the images, or one for training and one for testing."""
    walk = _Walk(layout)
    nested = root / label_lists.KAGGLE_IMAGES
    parts = walk.parts(nested if nested.is_dir() else root)
    if walk.skipped:
        warn(
            f"Skipping {counted(len(walk.skipped), 'file')} other than the images in class "
            f"folders, such as {walk.skipped[0]}."
        )

    def column(field: str) -> list[list[Any]]:
        names = [[getattr(s, field) for s in part if getattr(s, field)] for part in parts]
        # So that class 10 does not come before class 2.
        if all(
            name.isdecimal() and str(int(name)) == name and len(name) < 19
            for name in set().union(*names)
        ):
            return [list(map(int, part)) for part in names]
        return names

    fields = ("label",) if layout in (None, "class") else ("label", "task")
    return [
        ImageFolder([sample.path for sample in part], *filter(None, columns))
        for part, *columns in zip(parts, *map(column, fields), strict=True)
    ]
