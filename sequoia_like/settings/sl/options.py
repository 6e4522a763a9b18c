"""The options that all supervised settings have."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from sequoia_like.core.errors import NoEffect, UserError
from sequoia_like.core.options import (
    AtLeastTwo,
    Check,
    Count,
    Fraction,
    Index,
    Positive,
    ShareBelowOne,
)
from sequoia_like.settings.definition import Definition

BLURRY_OPTIONS = ("disjoint_share", "blurry_share", "blurry_sizes")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *JSON_SUFFIXES)
TABLE_OPTIONS = ("target", "task_column", "ignore_columns", "categorical_columns", "text_column")
# Those that decide what is read, and which part of it is the test set.
READING_OPTIONS = (
    *TABLE_OPTIONS,
    *("dataset", "domains", "encoding", "max_text_bytes", "folder_layout", "skip_broken_images"),
    *("test_fraction", "split_seed", "test_tasks", "shared_test_set", "memory_limit_gb"),
)
ImageSize = Annotated[
    tuple[Count, ...], Check(lambda sides: len(sides) in (1, 2), "a side, or a height and a width")
]
TextBytes = Annotated[int, Check(lambda value: value >= 8, "a whole number, 8 or more")]
ProperShare = Annotated[float, Check(lambda value: 0 < value < 1, "above 0 and below 1")]


def _is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True


Encoding = Annotated[str, Check(_is_encoding, "the name of a text encoding, such as shift_jis")]
LegacySeed = Annotated[int, Check(lambda seed: 0 <= seed < 2**32, "a whole number, 0 to 2**32 - 1")]
MeanAndStd = Annotated[
    dict[str, tuple[float, ...]],
    Check(
        lambda given: set(given) == {"mean", "std"} and min(given["std"], default=0) > 0,
        "a mapping such as {mean: [0.5], std: [0.25]} with each std above 0",
    ),
]
NormalisationName = Literal[
    "cifar10", "cifar100", "tiny_imagenet", "imagenet", "mnist", "fashion_mnist"
]


@dataclass(frozen=True, kw_only=True, eq=False)
class SLOptions(Definition):
    # The data set: digits, diabetes, mnist, fashion_mnist, kmnist, cifar10, cifar100, or the path
    # of a file or a folder.
    dataset: Any = "digits"
    # In place of dataset, several data sets, of which each is one task, in this order. Their
    # labels are matched by name or value.
    domains: tuple[Any, ...] = ()
    # The number of new classes in each task: one number for all tasks, or one for each.
    increment: Count | tuple[Count, ...] | None = None
    # The order in which classes arrive: a list of labels, or random. Unset: sorted, or
    # random in a blurry stream.
    class_order: Literal["random"] | tuple[Any, ...] | None = None
    # The seed of a class order that is the same with every run's seed. 1993 gives the order of
    # iCaRL and PyCIL.
    class_order_seed: LegacySeed | None = None
    # Use only the first so many classes in the class order, in training and at test. Unset: all.
    nb_classes: AtLeastTwo | None = None
    # Use only the first so many training samples of each class, in the data's order. Validation
    # samples are taken from these. Unset: all.
    train_samples_per_class: Count | None = None
    # How tasks differ: by new classes, by permuted inputs, or by rotated images. Unset: classes, or
    # permute for regression.
    shift: Literal["classes", "permute", "rotate"] | None = None
    # The fraction of each class's training data that is held out for validation.
    val_fraction: ShareBelowOne = 0.1
    # The number of samples in a training batch.
    batch_size: Count = 32
    # Deterministic preprocessing of each batch: flatten, three_channels, or module:callable.
    transforms: tuple[str | Callable[..., Any], ...] = ()
    # Standardise each channel of images from 0 to 1, with the figures of cifar10, cifar100,
    # tiny_imagenet, imagenet, mnist or fashion_mnist, or with {mean: [...], std: [...]}.
    normalize: NormalisationName | MeanAndStd | None = None
    # Measure online (prequential) performance: withhold the labels until the method has sent its
    # predictions, and score those.
    monitor_training_performance: bool = False

    # For a long-tailed stream, the size of the smallest class as a fraction of the largest, such
    # as 0.01. The classes' training samples fall off exponentially between the two.
    imbalance_ratio: ProperShare | None = None
    # In a long-tailed stream, whether the classes shrink in the class order, or get their sizes at
    # random. Unset: ordered.
    imbalance_order: Literal["ordered", "shuffled"] | None = None
    # For a blurry stream, the fraction of the classes that occur in one task only. Unset: 0.5 if
    # another of the blurry options is set.
    disjoint_share: Fraction | None = None
    # For a blurry stream, the fraction of the other classes' training samples that is spread over
    # all tasks. Unset: 0.1 if another of the blurry options is set.
    blurry_share: Fraction | None = None
    # For a blurry stream, whether the tasks have equal sizes (i-Blurry) or random ones
    # (Si-Blurry). Unset: equal if another of the blurry options is set.
    blurry_sizes: Literal["equal", "random"] | None = None
    # The names of the data's tasks that are held out as one test set, which the other tasks share.
    test_tasks: tuple[Any, ...] = ()
    # For data with its own tasks: score each task on all the test samples of its classes,
    # whichever tasks those come from.
    shared_test_set: bool = False

    # For tabular data, the column to predict.
    target: str | None = None
    # Whether the problem is classification or regression. Unset: regression if the targets have
    # fractional values, and classification if they are text or integers.
    target_type: Literal["classification", "regression"] | None = None
    # For tabular data, the column that gives each sample's task. Tasks come in sorted order,
    # and dates in order of time.
    task_column: str | None = None
    # For tabular data, the column of text to learn from. The other columns are then no inputs.
    text_column: str | None = None
    # For text, the number of bytes in UTF-8 at which each text is cut. A stored sample takes that
    # many. Unset: 4096.
    max_text_bytes: TextBytes | None = None
    # For tabular data, the columns to leave out.
    ignore_columns: tuple[str, ...] = ()
    # For tabular data, the columns to read as categorical although they look like numbers.
    categorical_columns: tuple[str, ...] = ()
    # For tabular data in a text file, its encoding, such as shift_jis or cp1251. Unset: UTF-8,
    # UTF-16 or Windows-1252.
    encoding: Encoding | None = None
    # The fraction of each class that is held out for testing, if the data has no test split.
    # Unset: 0.2.
    test_fraction: ProperShare | None = None
    # The seed of the train/test split that test_fraction makes. It is independent of the run's
    # seed. Unset: 0.
    split_seed: Index | None = None
    # For an image folder, what its levels of subfolders stand for. Unset: class, unless the level
    # below looks like the classes.
    folder_layout: Literal["class", "task/class", "class/task"] | None = None
    # Leave out the images that cannot be read, with a warning that names them.
    skip_broken_images: bool = False
    # The size that image files are resized to: one side length, or the height and the width.
    # Unset: images of one size keep it, and others get their median size, up to 224 pixels.
    image_size: ImageSize | None = None
    # The memory limit for the data, in gigabytes. Above it, image files and Datasets are streamed,
    # and other files are refused.
    memory_limit_gb: Positive = 4.0
    # The number of data loader processes that read image files or a Dataset. Unset: 2 if the data
    # is streamed, and otherwise 0.
    num_workers: Index | None = None

    when_absent = {
        "encoding": None,
        "text_column": None,
        "max_text_bytes": None,
        "folder_layout": None,
        "skip_broken_images": False,
        "class_order_seed": None,
        "nb_classes": None,
        "train_samples_per_class": None,
        "normalize": None,
        "domains": (),
        "imbalance_ratio": None,
        "imbalance_order": None,
        "disjoint_share": None,
        "blurry_share": None,
        "blurry_sizes": None,
        "test_tasks": (),
        "shared_test_set": False,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.class_order is not None and self.class_order_seed is not None:
            raise UserError("Give class_order or class_order_seed, and set the other to none.")
        is_default = isinstance(self.dataset, str) and self.dataset == SLOptions.dataset
        if self.domains and not (is_default or self.dataset is None):
            raise UserError("Give dataset or domains, not both.")
        if self.imbalance_order is not None and self.imbalance_ratio is None:
            raise UserError("imbalance_order has no effect without imbalance_ratio.")
        if self.test_tasks and self.shared_test_set:
            raise NoEffect("shared_test_set", "with test_tasks, which are shared anyway")
        if (self.test_tasks or self.shared_test_set) and self.assumptions.test_task_labels:
            raise UserError(
                f"{self.name} gives task labels at test time, but the samples of a shared test "
                "set belong to no task."
            )
        if self.is_blurry:
            self._check_blurry()

    @property
    def is_blurry(self) -> bool:
        return any(getattr(self, option) is not None for option in BLURRY_OPTIONS)

    def _check_blurry(self) -> None:
        assumptions = self.assumptions
        obstacles = {
            f"{self.name}, whose task labels at test time need each class in one task": (
                assumptions.test_task_labels
            ),
            f"{self.name}, where all tasks have the same labels": assumptions.shared_label_space,
            f"shift {self.shift}, where every task has all classes": (
                self.shift not in (None, "classes")
            ),
            "increment, since it deals the classes out itself; set nb_tasks": (
                self.increment is not None
            ),
        }
        for obstacle, is_there in obstacles.items():
            if is_there:
                raise UserError(f"A blurry stream does not go with {obstacle}.")
