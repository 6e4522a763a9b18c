import pickle
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from sequoia_like import Config, UserError
from sequoia_like.core.options import Count, Fraction, coerce


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        ("1e-3", float, 0.001),
        ("1e5", Count, 100_000),
        ("100_000", Count, 100_000),
        (str(2**60 + 1), int, 2**60 + 1),
        (np.int64(3), Count, 3),
        ("False", bool, False),
        ("none", Count | None, None),
        ("64", tuple[Count, ...], (64,)),
        (np.array([1, 2]), Count | tuple[Count, ...], (1, 2)),
        ("~/x", Path, Path.home() / "x"),
    ],
)
def test_values_are_converted(value, annotation, expected):
    converted = coerce("option", value, annotation)
    assert converted == expected and type(converted) is type(expected)


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        ("1.5", int),
        (True, int),
        ("inf", float),
        ("nan", float),
        ("0,5", float),
        (0, Count),
        (1.1, Fraction),
        ("maybe", bool),
        (None, int),
        ("c", Literal["a", "b"]),
        ([1, "x"], tuple[int, ...]),
    ],
)
def test_bad_values_are_refused_by_name(value, annotation):
    with pytest.raises(UserError, match="option must be"):
        coerce("option", value, annotation)


def test_config_checks_itself_and_pickles():
    with pytest.raises(TypeError, match="Did you mean 'seed'"):
        Config(sead=1)
    with pytest.raises(UserError, match="eval_subset has no effect"):
        Config(eval_subset=5)
    assert pickle.loads(pickle.dumps(Config(seed=3))) == Config(seed=3)
