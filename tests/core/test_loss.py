import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sequoia_like import ClassificationMetrics, Loss

numbers = st.integers(-50, 50).map(float)
metrics = st.none() | st.builds(ClassificationMetrics, st.integers(5, 9), st.integers(0, 5))


def trees(name, depth=2):
    children = {key: trees(key, depth - 1) for key in "abc"} if depth else {}
    return st.builds(
        Loss, st.just(name), numbers, st.fixed_dictionaries({}, optional=children), metrics
    )


def losses_of(loss):
    return {key: value for key, value in loss.to_log_dict().items() if key.endswith("/loss")}


def test_another_name_nests_and_the_same_name_merges():
    first = Loss("a", 1.0, metrics=ClassificationMetrics(2, 2)) + Loss("b", 2.0)
    second = Loss("a", 10.0, metrics=ClassificationMetrics(6, 0)) + Loss("b", 20.0) + Loss("c", 5.0)
    assert (first + second).to_log_dict() == {
        "a/loss": 38,
        "a/accuracy": 0.25,
        "a/b/loss": 22,
        "a/c/loss": 5,
    }


@given(trees("x"), trees("x"), trees("x"))
def test_merging_is_associative_commutative_and_adds_every_node(a, b, c):
    assert (
        ((a + b) + c).to_log_dict() == (c + (b + a)).to_log_dict() == sum([a, b, c]).to_log_dict()
    )
    left, right = losses_of(a), losses_of(b)
    assert losses_of(a + b) == {key: left.get(key, 0) + right.get(key, 0) for key in left | right}


@given(trees("x"), numbers)
def test_scaling_scales_losses_and_leaves_metrics(loss, factor):
    expected = loss.to_log_dict() | {key: value * factor for key, value in losses_of(loss).items()}
    assert (factor * loss).to_log_dict() == expected


@given(trees("x"), trees("x"), trees("a"))
def test_operands_are_never_changed(a, b, c):
    before = [loss.to_log_dict() for loss in (a, b, c)]
    total = a
    total += b
    total += c
    total *= 3
    assert [loss.to_log_dict() for loss in (a, b, c)] == before


def test_gradients_flow_through_the_total_until_it_is_detached():
    weight = torch.tensor(3.0, requires_grad=True)
    loss = (Loss("a", losses={"b": Loss("b", weight**2)}) + Loss("c", weight)) / 2
    loss.loss.backward()
    assert weight.grad == 3.5
    detached = loss.detach()
    assert not detached.loss.requires_grad and not detached.losses["b"].loss.requires_grad


def test_bare_numbers_among_the_metrics_are_averaged():
    total = sum(Loss("a", 0.0, metrics={"q": value}) for value in (1.0, 2.0, torch.tensor(6.0)))
    assert total.to_log_dict()["a/q"] == pytest.approx(3)
