"""Inputs to predict for, in any form that a run takes, as batches in the run's own format."""

import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sequoia_like.core.arrays import read_arrays
from sequoia_like.core.errors import UserError, warn
from sequoia_like.core.normalisation import are_pixels, pixels_of
from sequoia_like.core.phrases import counted
from sequoia_like.core.text import rows_of_texts
from sequoia_like.settings.sl.data import checked_inputs, to_array
from sequoia_like.settings.sl.fields import Fields
from sequoia_like.settings.sl.options import TABLE_SUFFIXES
from sequoia_like.settings.sl.preparation import Preparation
from sequoia_like.settings.sl.readers.columns import Columns
from sequoia_like.settings.sl.readers.folders import files_below, is_image
from sequoia_like.settings.sl.readers.images import DECODING_ERRORS, ImageFormat, is_deep
from sequoia_like.settings.sl.readers.items import holds_records
from sequoia_like.settings.sl.readers.table_chunks import table_chunks
from sequoia_like.settings.sl.readers.tables import encoded_like
from sequoia_like.settings.sl.sample_format import SampleFormat, fitted
from sequoia_like.settings.sl.scaling import scaled_like
from sequoia_like.settings.sl.texts import Texts

_ROWS_AT_ONCE = 64
# Beside a path: a decoded image, a file's content, or an open file.
_IMAGES = Image.Image | bytes | io.BufferedIOBase


@dataclass(frozen=True)
class Chunk:
    # For each sample, its file or its number.
    names: Sequence[Any]
    # With pixels from 0 to 1, and before the transforms.
    x: Any


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _runs(count: int) -> Iterator[range]:
    starts = range(0, count, _ROWS_AT_ONCE)
    return (range(start, min(start + _ROWS_AT_ONCE, count)) for start in starts)


def _existing(given: Any) -> Path:
    if not (path := Path(given).expanduser()).exists():
        raise UserError(f"There is no file or folder {path}.")
    return path


@dataclass
class Unlabelled:
    preparation: Preparation
    # For a table in a text file.
    encoding: str | None = None
    # Whether a category that training never saw gets no input, as it does in a run's test set.
    ignores_unknown: bool = False
    # For a run of release 0.1.0 that has no format.
    image_size: Sequence[int] | None = None
    # Whether an image that cannot be decoded is left out, with a warning.
    skips_broken_images: bool = False
    # The number of samples, once it is known.
    count: int | None = None

    def chunks(self, inputs: Any) -> Iterator[Chunk]:
        own = self.preparation
        if isinstance(inputs, str) and own.is_text:
            is_name = inputs.lower().endswith(TABLE_SUFFIXES)
            is_file = is_name and (" " not in inputs or os.access(inputs, os.F_OK))
            inputs = inputs if is_file else [inputs]
        if _is_path(inputs):
            return self._of_path(_existing(inputs))
        if hasattr(inputs, "columns") and hasattr(inputs, "iloc"):
            self.count = len(inputs)
            return self._of_table(inputs)
        if isinstance(inputs, Mapping) and own.is_table:
            # Columns, as a slice of a Hugging Face Dataset has them, or else one row.
            are_columns = all(np.ndim(value) for value in inputs.values())
            rows = zip(*inputs.values(), strict=False) if are_columns else [inputs.values()]
            inputs = [dict(zip(inputs, row, strict=True)) for row in rows]
        if isinstance(inputs, _IMAGES | Mapping):
            inputs = [inputs]
        inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
        is_listed = isinstance(inputs, list | tuple) or holds_records(inputs)
        first = inputs[0] if is_listed and len(inputs) else None
        if isinstance(first, Mapping):
            return self._of_dicts(inputs)
        if own.is_text:
            return self._of_texts(list(inputs) if isinstance(inputs, Iterable) else [inputs])
        if _is_path(first) or isinstance(first, _IMAGES):
            return self._of_images(inputs)
        return self._of_array(inputs)

    def _of_path(self, path: Path) -> Iterator[Chunk]:
        suffix = path.suffix.lower()
        if path.is_dir() and not self.preparation.is_table:
            files = files_below(path)
            if not (images := list(map(str, filter(is_image, files)))):
                raise UserError(f"The folder {path} has no images.")
            if others := [file for file in files if not is_image(file)]:
                count = counted(len(others), "file")
                warn(f"Skipping {count} other than images, such as {others[0]}.")
            return self._of_images(images)
        if suffix in TABLE_SUFFIXES:
            return self._of_table(path)
        if is_image(path):
            return self._of_images([path])
        if suffix == ".npy":
            try:
                return self._of_array(np.load(path, mmap_mode="r"))
            except (OSError, ValueError, EOFError) as error:
                raise UserError(f"Cannot read {path}: {error}") from error
        if suffix == ".npz":
            arrays = read_arrays(path, only=("x", "x_test"))
            if found := [arrays[name] for name in ("x", "x_test") if name in arrays]:
                return self._of_array(found[0])
            raise UserError(f"{path} holds neither x nor x_test.")
        kinds = "a table" if self.preparation.is_table else "images, or a .npy or .npz file"
        raise UserError(f"Cannot read {path}. The model takes {kinds}.")

    def _of_texts(self, values: Sequence[Any], names: Any = None) -> Iterator[Chunk]:
        assert self.preparation.format is not None
        texts = Texts.checked("inputs", values, self.preparation.format.shape[0])
        self.count = len(texts) if names is None else self.count
        for run in _runs(len(texts)):
            x = rows_of_texts(texts.strings[run].tolist(), texts.width)
            yield Chunk(run if names is None else names[run].tolist(), x)

    def _of_table(self, table: Any) -> Iterator[Chunk]:
        own = self.preparation
        if not own.is_table:
            raise UserError("The model was not trained on a table, so give it arrays or images.")
        wanted = [feature["column"] for feature in own.features or ()] or [
            own.input_column or "text"
        ]
        for cells in table_chunks(table, list(dict.fromkeys(wanted)), self.encoding):
            if own.features is None:
                columns = Columns([cells], not_numbers=list(cells.columns))
                yield from self._of_texts(columns.sentences(wanted[0], None), cells.row_numbers)
                continue
            x = encoded_like([cells], own.features, self.ignores_unknown)
            for run in _runs(len(x)):
                yield Chunk(cells.row_numbers[run].tolist(), x[run.start : run.stop])

    def _of_dicts(self, items: Sequence[Mapping[str, Any]]) -> Iterator[Chunk]:
        known, key = self.preparation.fields, self.preparation.input_column
        for name in filter(None, [key] if known is None else known.shapes):
            if lacking := [row for row, item in enumerate(items) if name not in item]:
                raise UserError(f"Item {lacking[0]} has no {name!r}.")
        if key is not None:
            yield from self.chunks([item[key] for item in items])
            return
        if known is None:
            import pandas

            yield from self.chunks(pandas.DataFrame(list(items)))
            return
        self.count = len(items)
        for run in _runs(len(items)):
            fields, rows = Fields.of([{k: items[row][k] for k in known.shapes} for row in run])
            if fields.shapes != known.shapes and "attention_mask" not in known.shapes:
                raise UserError(
                    f"The model takes {known.shapes}, but the items are {fields.shapes}."
                )
            yield Chunk(
                run, Fields(fields.shapes, known.whole).apart(checked_inputs("inputs", rows))
            )

    def _pixels(self, image: Image.Image) -> Tensor:
        own, depth = self.preparation.format, 16 if is_deep(image) else 8
        if own is None:
            wanted = ImageFormat.suiting([image], self.image_size)
        else:
            wanted = ImageFormat(own.shape[0] == 1, own.shape[1], own.shape[2], frozenset({depth}))
        scale = 255
        if depth == 16:
            scale = own.scale if own is not None and own.dtype == torch.uint16 else 2**16 - 1
            if own is None or own.dtype != torch.uint16:
                warn("The run recorded no scale for 16-bit images, so 65535 is taken for white.")
        return pixels_of(torch.from_numpy(wanted.pixels(image).astype(np.float32)), scale)

    def _of_images(self, images: Sequence[Any]) -> Iterator[Chunk]:
        own = self.preparation.format
        if own is not None and not (own.has_pixels and own.shape[0] in (1, 3)):
            kind = "a table" if self.preparation.is_table else f"arrays of shape {own.shape}"
            raise UserError(f"The model was trained on {kind}, and not on images of bytes.")

        def read(image: Any, name: Any) -> Tensor | None:
            if isinstance(image, Image.Image):
                return self._pixels(image)
            file: Any = io.BytesIO(image) if isinstance(image, bytes) else image
            try:
                with Image.open(Path(file).expanduser() if _is_path(file) else file) as opened:
                    return self._pixels(opened)
            except (*DECODING_ERRORS, AttributeError, TypeError) as error:
                fault = f"Cannot read the image {name}: {error}."
                if not self.skips_broken_images:
                    raise UserError(fault) from error
                warn(f"{fault} It is skipped.")
                return None

        self.count = len(images)
        for run in _runs(len(images)):
            given = [(images[n], os.fspath(images[n]) if _is_path(images[n]) else n) for n in run]
            kept = [(name, x) for image, name in given if (x := read(image, name)) is not None]
            if not kept:
                continue
            names, pixels = zip(*kept, strict=True)
            if len({x.shape for x in pixels}) > 1:
                raise UserError("Give the images in the size and the colours of the run's own.")
            yield Chunk(names, torch.stack(pixels))

    def _with_rows(self, array: np.ndarray) -> np.ndarray:
        """One sample may come without a dimension for the rows."""
        if (own := self.preparation.format) is None:
            return array
        forms = {own.shape}
        if len(own.shape) == 3:
            forms |= {
                (*own.shape[1:], own.shape[0]),
                own.shape[1:] if own.shape[0] == 1 else own.shape,
            }
        if array.shape in forms or array.shape[1:] in forms or not own.has_pixels:
            return array[None] if array.shape in forms else array
        # An image of another size, unless these are flattened images or several grey ones.
        if array.ndim == 2 and array.shape[1] not in (
            math.prod(own.shape),
            math.prod(own.shape[1:]),
        ):
            return array[None]
        is_one = array.ndim == 3 and (own.shape[0] > 1 or array.shape[2] in (1, 3, 4))
        return array[None] if is_one else array

    def _of_array(self, values: Any) -> Iterator[Chunk]:
        own = self.preparation
        array = to_array("inputs", values)
        has_categories = any("category" in feature for feature in own.features or ())
        if own.is_text or own.fields is not None or has_categories:
            kind = "dicts" if own.fields is not None else "a table with named columns"
            raise UserError(f"The model takes {kind}, and not an array.")
        array = self._with_rows(np.atleast_1d(array))
        self.count = len(array)
        for run in _runs(len(array)):
            rows = array[run.start : run.stop]
            x = self._scaled(checked_inputs("inputs", np.array(rows), run), rows.dtype)
            if own.features is not None:
                # Again, since a timestamp would not survive single precision.
                x = scaled_like(torch.from_numpy(rows.astype(float)).view(x.shape), own.features)
            yield Chunk(run, x)

    def _scaled(self, x: Tensor, given: np.dtype) -> Tensor:
        if (own := self.preparation.format) is None:
            return x if x.is_floating_point() else pixels_of(x)
        own.check_takes(tuple(x.shape[1:]))
        if not own.has_pixels:
            if not x.is_floating_point():
                raise UserError(
                    "The model was trained on floats, whose scale it does not know. Give it floats "
                    "in that scale, and not bytes."
                )
            return x
        if given.kind == "f":
            if not are_pixels(x):
                raise UserError(
                    f"The model takes pixels as floats from 0 to 1, or as whole numbers up to "
                    f"{own.scale}, but these floats go from {x.min():g} to {x.max():g}."
                )
            return fitted(x, own.shape)
        scale = 255 if given == np.uint8 and own.dtype == torch.uint16 else own.scale
        if x.min() < 0 or (x.max() > scale and own.dtype != torch.uint16):
            raise UserError(
                f"The model takes pixels from 0 to {scale}, but these reach {x.max():g}."
            )
        source = SampleFormat(tuple(x.shape[1:]), own.dtype, scale)
        return pixels_of(own.converted(x, source), own.scale)


def require_some(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    chunk = None
    for chunk in chunks:
        yield chunk
    if chunk is None:
        raise UserError("There is nothing to predict for: the input has no samples.")
