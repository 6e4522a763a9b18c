"""Data sets whose items are dicts, as Hugging Face's are, or hold a text or a dict of arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sequoia_like.core.errors import UserError, suggest
from sequoia_like.core.seeding import kept_globals
from sequoia_like.settings.sl.data import CPU, LabelledData, Part, checked_inputs
from sequoia_like.settings.sl.fields import Fields
from sequoia_like.settings.sl.options import SLOptions
from sequoia_like.settings.sl.readers.samples import indexable, item_at, load_samples
from sequoia_like.settings.sl.texts import Texts

_USUAL_TARGETS = ("label", "labels", "target", "y")
_OPTIONS = ("target", "task_column", "ignore_columns", "text_column")


def holds_records(given: Any) -> bool:
    """Whether it is a Hugging Face Dataset, or a list of dicts."""
    if any(kind.__module__.startswith("datasets.") for kind in type(given).__mro__):
        return not isinstance(given, Mapping)
    return isinstance(given, list) and bool(given) and isinstance(given[0], Mapping)


def splits_of(given: Mapping[str, Any]) -> list[Any]:
    """Of a DatasetDict."""
    if "train" not in given:
        raise UserError(f"The dataset has the splits {list(given)}, and none named train.")
    tests = [name for name in ("test", "validation") if name in given]
    if not tests and len(given) > 1:
        raise UserError(f"The dataset has the splits {list(given)}. Give a pair, (train, test).")
    return [given[name] for name in ("train", *tests[:1])]


class _Records:
    """It gives each dict as (x, y) or (x, y, task)."""

    def __init__(self, dataset: Any, keys: list[str], setting: SLOptions) -> None:
        target = setting.target or next((key for key in _USUAL_TARGETS if key in keys), None)
        if target is None:
            raise UserError(f"Name the key to predict with target. The items have {keys}.")
        self._dataset, self._labels = dataset, [target, *filter(None, [setting.task_column])]
        roles = [*self._labels, *setting.ignore_columns, *filter(None, [setting.text_column])]
        for name in roles:
            if name not in keys:
                raise UserError(f"The items have no key {name!r}. {suggest(name, keys)}")
            if roles.count(name) > 1:
                raise UserError(f"The key {name!r} is given two roles.")
        others = [key for key in keys if key not in roles]
        self.inputs = [setting.text_column] if setting.text_column else others
        if not self.inputs:
            raise UserError("The items have no key left to learn from.")

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        item = self._dataset[index]
        if lacking := [key for key in (*self.inputs, *self._labels) if item.get(key) is None]:
            raise UserError(f"Item {index} of the dataset has no {lacking[0]!r}.")
        x = {key: item[key] for key in self.inputs}
        return x if len(x) > 1 else x.popitem()[1], *(item[key] for key in self._labels)


def _in_memory(datasets: Sequence[Any], setting: SLOptions, is_text: bool) -> LabelledData:
    items = [item_at(dataset, index) for dataset in datasets for index in range(len(dataset))]
    x, *labels = zip(*items, strict=True)
    y, *tasks = ([np.asarray(value).tolist() for value in column] for column in labels)
    if is_text:
        fields, inputs = None, Texts.checked("The dataset", x, setting.max_text_bytes)
        whole = Part.labelled("", inputs, y, *tasks)
    else:
        fields, rows = Fields.of(x)
        whole = Part.labelled("", checked_inputs("The dataset", rows), y, *tasks)
    count = len(datasets[0])
    return LabelledData(whole[:count], whole[count:] if datasets[1:] else None, fields=fields)


def load_items(datasets: Sequence[Any], setting: SLOptions) -> LabelledData:
    """One data set, or a training and a test set."""
    datasets = [indexable(dataset, setting.memory_limit_gb) for dataset in datasets]
    if not all(map(len, datasets)):
        raise UserError("The dataset holds no samples.")
    with kept_globals(CPU):
        try:
            first = datasets[0][0]
        except Exception:
            # `load_samples` names the broken images, or skips them.
            return load_samples(datasets, setting)
        if are_records := isinstance(first, Mapping):
            datasets = [_Records(dataset, list(first), setting) for dataset in datasets]
        x = item_at(datasets[0], 0)[0]
        if is_own := isinstance(x, str | Mapping) or (are_records and setting.text_column):
            data = _in_memory(datasets, setting, is_text=not isinstance(x, Mapping))
    data = data if is_own else load_samples(datasets, setting)
    if not are_records:
        return data
    key = datasets[0].inputs[0] if len(datasets[0].inputs) == 1 else None
    return replace(data, options_used=(*data.options_used, *_OPTIONS), input_key=key)
