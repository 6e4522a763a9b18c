import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import v2

from sequoia_like import Observations, UserError
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.settings import IncrementalSLSetting
from tests.support.data import blobs, images, tagged, tiny
from tests.support.spies import Spy, spy_on, trained, with_fit


def numbers(batches):
    return torch.cat([observations.x[:, 1] for observations, _ in batches]).long().tolist()


def test_class_order_decides_the_tasks_and_is_recorded():
    spy = spy_on(tiny("incremental_sl", dataset=tagged(4), class_order=[3, 1, 0, 2]))
    first = spy.fits[0]
    assert set(zip(first.observations.x[:, 0].tolist(), first.rewards.y.tolist(), strict=True)) == {
        (3, 0),
        (1, 1),
    }
    assert spy.results.labels == [3, 1, 0, 2]
    assert [task["classes"] for task in spy.results.tasks] == [[3, 1], [0, 2]]


def test_a_random_order_follows_the_seed_alone():
    def order(name, seed, **options):
        return spy_on(
            tiny(name, dataset=tagged(), class_order="random", **options), seed=seed
        ).results.labels

    assert order("incremental_sl", 1) == order("continual_sl", 1, nb_tasks=3, val_fraction=0)
    assert order("incremental_sl", 1) != order("incremental_sl", 2)


def test_text_labels_train_and_map_back():
    data = blobs(["owl", "cat", "fox", "dog"])
    method = trained(tiny("traditional_sl", dataset=data))
    predicted = method.predict(Observations(torch.tensor(data[2]).float())).y_pred
    assert [method.results.labels[k] for k in predicted] == data[3].tolist()


@given(
    st.lists(st.integers(1, 4), min_size=2, max_size=4),
    st.sampled_from([0, 0.1, 0.5]),
    st.integers(0, 99),
)
def test_tasks_partition_the_data_and_validation_is_stratified(increments, fraction, seed):
    classes = sum(increments)
    setting = IncrementalSLSetting(
        dataset=tagged(classes), increment=increments, class_order="random", val_fraction=fraction
    )
    spy = spy_on(setting, seed=seed)
    assert [len(fit.rewards.y.unique()) for fit in spy.fits] == increments
    assert [fit.observations.task_labels.unique().item() for fit in spy.fits] == list(
        range(len(increments))
    )
    train = [number for fit in spy.fits for number in numbers(fit.train)]
    valid = [number for fit in spy.fits if fit.valid for number in numbers(fit.valid)]
    assert sorted(train + valid) == list(range(20 * classes))
    assert (
        np.bincount(np.array(valid, dtype=int) // 20, minlength=classes).tolist()
        == [20 * fraction] * classes
    )


def test_increments_six_two_two():
    spy = spy_on(IncrementalSLSetting(increment=[6, 2, 2]))
    assert spy.switches == [0, 1, 2] and spy.view.task_classes == (
        (0, 1, 2, 3, 4, 5),
        (6, 7),
        (8, 9),
    )


def test_fewer_than_five_classes_make_a_task_each_and_leftovers_go_first():
    assert spy_on(IncrementalSLSetting(dataset=blobs())).view.nb_tasks == 4
    assert list(map(len, IncrementalSLSetting(nb_tasks=3).view().task_classes)) == [4, 3, 3]


def test_domain_incremental_uses_the_index_within_the_task():
    spy = spy_on(tiny("domain_incremental_sl", dataset=tagged()))
    assert spy.view.action_space.n == 3
    assert torch.equal(spy.fits[1].rewards.y, spy.fits[1].observations.x[:, 0].long() - 3)


def test_every_test_sample_is_scored_once_under_its_own_task():
    class KnowsEveryThird(Spy):
        def act(self, observations, action_space):
            label, number = observations.x[:, 0], observations.x[:, 1]
            return torch.where((number % 3 == 0) | (label == 5), label, (label + 1) % 6).numpy()

    results = tiny("incremental_sl", dataset=tagged(test=175), nb_tasks=3).apply(
        spy := KnowsEveryThird()
    )
    assert results.transfer_matrix[-1].tolist() == [117 / 350, 117 / 350, (58 + 175) / 350]
    assert sorted(Observations.cat(spy.evaluations[0]).x[:, 1].tolist()) == list(range(1050))


def test_tuning_scores_the_validation_data_of_all_tasks():
    spy = spy_on(tiny("incremental_sl", dataset=tagged()), evaluate_on="validation")
    scored = Observations.cat(spy.evaluations[-1]).x
    assert not scored[:, 2].any() and spy.results.evaluated_on == "validation"
    assert sorted(scored[:, 1].tolist()) == sorted(
        number for fit in spy.fits for number in numbers(fit.valid)
    )


@pytest.mark.parametrize(
    ("name", "second_pass"), [("incremental_sl", 54), ("discrete_task_agnostic_sl", 0)]
)
def test_told_tasks_reshuffle_and_agnostic_streams_pass_once(name, second_pass):
    passes = []
    spy = with_fit(
        lambda env, _: passes.extend(
            [x for o, _ in env for x in o.x[:, 1].tolist()] for _ in range(2)
        )
    )
    tiny(name, dataset=tagged()).apply(spy)
    assert (
        len(passes[1]) == second_pass
        and passes[0] != passes[1]
        and set(passes[1]) <= set(passes[0])
    )


def test_drift_is_linear_and_uses_each_sample_once():
    spy = spy_on(
        tiny(
            "continual_sl",
            dataset=tagged(3, train=6000),
            nb_tasks=3,
            val_fraction=0,
            batch_size=500,
        )
    )
    assert sorted(numbers(spy.fits[0].train)) == list(range(18_000))
    middle_task = (spy.fits[0].rewards.y == 1).float().view(12, -1).mean(1)
    rising = [0, 0, 1 / 8, 3 / 8, 5 / 8, 7 / 8]
    assert middle_task.tolist() == pytest.approx(rising + rising[::-1], abs=0.05)


def test_online_performance_scores_what_was_sent():
    assert spy_on(tiny("continual_sl", monitor_training_performance=True)).results.online == 0.25
    assert spy_on(tiny("continual_sl")).results.online is None


def shifted(shift, nb_tasks):
    """The test images, and each task's version of them in the same order."""
    x_train, y_train, x_test, _ = images(channels=3, test=1)
    spy = spy_on(
        tiny(
            "task_incremental_sl",
            dataset=(x_train, y_train, x_test, np.arange(4)),
            shift=shift,
            nb_tasks=nb_tasks,
        )
    )
    test = Observations.cat(spy.evaluations[0])
    return (
        torch.tensor(x_test) / 255,
        [test.x[test.task_labels == task] for task in range(nb_tasks)],
        spy,
    )


def same_images(got, expected):
    return (
        torch.cdist(got.flatten(1).double(), expected.flatten(1).double()).min(0).values.max()
        < 1e-4
    )


def test_permuted_tasks_move_whole_pixels():
    original, versions, spy = shifted("permute", 3)
    orders = [task["permutation"] for task in spy.results.tasks]
    assert orders[0] == list(range(64)) and len(set(map(tuple, orders))) == 3
    for order, version in zip(orders, versions, strict=True):
        assert same_images(version, original.flatten(2)[:, :, order])
    assert spy.view.task_classes == ((0, 1, 2, 3),) * 3


def test_rotated_tasks_match_a_quarter_turn():
    original, versions, _ = shifted("rotate", 2)
    assert same_images(versions[0], original) and same_images(
        versions[1], original.rot90(1, (2, 3))
    )


def test_transforms_apply_in_training_and_at_test():
    spy = spy_on(
        tiny(
            "incremental_sl",
            dataset=images(),
            transforms=[v2.Normalize([2], [1]), "three_channels"],
        )
    )
    assert spy.view.observation_space.shape == (3, 8, 8)
    for x in (spy.fits[0].observations.x, spy.evaluations[0][0].x):
        assert x.shape[1] == 3 and x.max() <= -1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"increment": 1}, "nb_tasks is 2, but increment 1 makes 4"),
        ({"increment": 3}, "does not divide"),
        ({"increment": [1, 1]}, "add up to 2"),
        ({"nb_tasks": 5}, "4 classes cannot make 5 tasks"),
        ({"increment": 2, "shift": "permute"}, "increment has no effect"),
        ({"class_order": [0, 1, 2]}, "leaves out: 3"),
        ({"class_order": [0, 1, 2, 2, 3]}, "repeats: 2"),
        ({"class_order": [0, 1, 2, 7]}, "lacks: 7"),
        ({"shift": "rotate"}, "needs images"),
        ({"dataset": "diabetes", "shift": "classes"}, "targets are floats"),
        ({"dataset": images(), "transforms": v2.RandomHorizontalFlip(0.01)}, "is random"),
        ({"transforms": lambda x: x - x.mean(0)}, "rest of its batch"),
        ({"transforms": "flaten"}, "Did you mean 'flatten'"),
    ],
)
def test_conflicts_are_refused(options, cause):
    with pytest.raises(UserError, match=cause):
        spy_on(tiny("incremental_sl", **options))


def test_domain_incremental_needs_equal_increments():
    with pytest.raises(UserError, match="equal increments"):
        spy_on(tiny("domain_incremental_sl", increment=[3, 1]))


def test_classes_missing_from_the_test_set_are_named():
    x_train, y_train, x_test, y_test = blobs(["a", "b", "c", "d"])
    with pytest.raises(UserError, match=r"task 1's classes, \['c', 'd'\]"):
        spy_on(tiny("incremental_sl", dataset=(x_train, y_train, x_test[:18], y_test[:18])))
    with pytest.warns(SequoiaWarning, match=r"\['d'\]"):
        spy_on(tiny("incremental_sl", dataset=(x_train, y_train, x_test[:27], y_test[:27])))
