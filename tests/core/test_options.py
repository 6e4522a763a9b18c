import pickle
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from sequoia_like import Config, UserError
from sequoia_like.core.options import Count, Fraction, coerce, refuse_unknown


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


@pytest.mark.parametrize(
    ("value", "annotation", "ending"),
    [
        ([[1], [2, "x"]], tuple[tuple[int, ...], ...] | None, r"\]\. In it, 'x' is not [^.]+\.$"),
        ("x", tuple[int, ...], r"not 'x'\.$"),
        ([print, lambda: 0], int, r"not a list\.$"),
    ],
)
def test_a_refusal_names_the_innermost_item_and_no_address(value, annotation, ending):
    with pytest.raises(UserError, match=ending):
        coerce("option", value, annotation)


def test_another_librarys_name_leads_to_ours_only_where_that_exists():
    with pytest.raises(UserError, match="Did you mean 'rollout_length'"):
        refuse_unknown(["n_steps"], ["max_steps", "rollout_length"], "It")
    with pytest.raises(UserError, match="Did you mean 'max_steps'"):
        refuse_unknown(["n_steps"], ["max_steps"], "It")


@pytest.mark.parametrize(("count", "is_listed"), [(60, True), (61, False)])
def test_the_known_options_are_listed_unless_they_are_too_many(count, is_listed):
    with pytest.raises(UserError, match="has no option 'zzz'") as refusal:
        refuse_unknown(["zzz"], [f"option_{number}" for number in range(count)], "It")
    assert ("option_0" in str(refusal.value)) == is_listed
