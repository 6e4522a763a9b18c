"""What holds for all of them: where they run, awkward data, and combining."""

import numpy as np
import pytest
import torch

from sequoia_like import Config, UserError
from sequoia_like.methods import catalogue, make_method
from sequoia_like.settings import SETTINGS
from tests.support.data import blobs, images, lines, tiny
from tests.support.pairs import BRISK, small_encoder
from tests.support.spies import same, trained

pytestmark = pytest.mark.filterwarnings("ignore:.*equals fine-tuning")
NAMES = list(catalogue.STRATEGIES)
SUPERVISED = [name for name in NAMES if catalogue.STRATEGIES[name].needs.kind != "rl"]


def options_for(method, setting, epochs=1):
    options = {name: BRISK[name] for name in method.split("+") if name in BRISK}
    if setting.assumptions.kind == "sl" and setting.assumptions.boundaries_told:
        options |= {} if "gdumb" in method else {"max_epochs": epochs}
    return options | small_encoder(method.split("+"), [12, 12])


def run(setting, method, epochs=1, **options):
    usual = options_for(method, setting, epochs)
    if "encoder" in options:
        usual.pop("hidden", None)
    return trained(setting, method, **usual | options)


def applies(name, setting):
    return catalogue.STRATEGIES[name].needs.unmet_by(SETTINGS[setting].assumptions) is None


def most_general(name, kind):
    order = [f"continual_{kind}", f"incremental_{kind}", f"task_incremental_{kind}"]
    return next((setting for setting in order if applies(name, setting)), None)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", [name for name in SUPERVISED if name != "rotation"])
def test_it_runs_on_regression_unless_it_needs_classes(name):
    setting = tiny(most_general(name, "sl"), dataset=lines())
    if catalogue.STRATEGIES[name].needs.classes:
        with pytest.raises(UserError, match="needs classes"):
            run(setting, name)
    else:
        method = run(setting, name)
        assert np.isfinite(method.results.objective)
        plain = run(setting, "baseline", **small_encoder([name], [12, 12]))
        assert not same(*(each.model.heads.state_dict() for each in (plain, method)))


def uneven():
    """Text labels, of which one has two training rows and one has a single row."""
    x, y, x_test, y_test = blobs(list("abcdefg"), features=16)
    kept = ~np.isin(y, ["b", "f"]) | np.isin(np.arange(len(y)), [24, 25, 120])
    return x[kept].reshape(-1, 1, 4, 4), y[kept], x_test.reshape(-1, 1, 4, 4), y_test


REMEMBERING = ["er", "derpp", "er_ace", "gdumb", "icarl", "gem", "packnet", "hat", "pnn"]
FOR_UNEVEN = {
    "gdumb": {"epochs": 10, "buffer_size": 21},
    "bic": {"buffer_size": 21},
    # As its warning about a very small class advises.
    "foster": {"boosting_beta": 0, "compression_beta": 0},
    # These inputs are no pixels, and have no colours to change.
    "scr": {"augment": ["flip"]},
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", SUPERVISED)
def test_unequal_increments_any_order_and_rare_classes(name):
    setting = SETTINGS[
        "incremental_sl" if applies(name, "incremental_sl") else "task_incremental_sl"
    ](dataset=uneven(), increment=[4, 1, 2], class_order=list("gbdacfe"), batch_size=8)
    longer = {name: FOR_UNEVEN[name]} if name in FOR_UNEVEN else {}
    wider = small_encoder([name], [64])
    matrix = run(setting, name, 4, learning_rate=0.02, **wider, **longer).results.transfer_matrix
    assert matrix[0, 0] >= 0.7
    if name in REMEMBERING:
        assert matrix[-1].mean() >= 0.75


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "method",
    [
        "er+lwf+si+cbp",
        "derpp+er_ace+mas+ae",
        "icarl+ewc+redo",
        "gem+l2_init+vae",
        "hat+rotation",
        "pnn+ae",
    ],
)
def test_each_part_of_a_combination_counts(method):
    setting, parts = tiny("task_incremental_sl", dataset=images()), method.split("+")
    whole = run(setting, method, 2)
    for part in parts:
        without = run(setting, "+".join(p for p in parts if p != part), 2)
        assert not whole.model.encoder[1].weight.equal(without.model.encoder[1].weight), part


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("icarl+er_ace", "they each replace"),
        ("er+packnet", "er has nothing to protect"),
        ("hat+pnn", "in its own way"),
        ("pnn+cbp", "keeps fixed"),
        ("ewc+gdumb", "from scratch"),
    ],
)
def test_combinations_that_cannot_work_are_refused_at_once(method, cause):
    with pytest.raises(UserError, match=cause):
        make_method(method)


@pytest.mark.parametrize(
    "method", ["icarl+si+agem", "gem+mas+lwf+cbp+vae", "hat", "pnn", "packnet"]
)
def test_mixed_precision(method):
    options = {"trainer_options": {"precision": "bf16-mixed"}, "learning_rate": 0.02}
    # Twelve units are too few for hat to share out, at any precision.
    options["hidden"] = [64, 64]
    assert run(tiny("task_incremental_sl"), method, 3, **options).results.objective > 0.9


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", [*SUPERVISED, "ncm", "slda", "ranpac", "simplecil", "fecam"])
def test_on_a_gpu_it_scores_as_on_the_cpu(name, gpu):
    is_told = name not in NAMES or applies(name, "task_incremental_sl")
    kind = "task_incremental_sl" if is_told else "incremental_sl"
    setting = tiny(kind, dataset=uneven(), increment=[4, 3], nb_tasks=None)
    options = options_for(name, setting, 2) if name in NAMES else {}
    options |= {name: FOR_UNEVEN[name]} if name in FOR_UNEVEN else {}
    on_cpu, on_gpu = (
        trained(setting, name, Config(device=d), **options).results for d in ("cpu", "cuda")
    )
    np.testing.assert_allclose(on_gpu.transfer_matrix, on_cpu.transfer_matrix, atol=0.1)


class Scaled(torch.nn.Linear):
    def __init__(self, factor):
        super().__init__(64, 8)
        self.factor = factor

    def forward(self, x):
        return super().forward((self.factor * x).flatten(1))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", ["er", "derpp", "gem", "icarl", "gdumb"])
def test_images_from_bytes_take_less_room_and_change_nothing(name):
    def run(factor):
        setting = tiny("incremental_sl", dataset=images(), transforms=[lambda x: factor * x])
        method = make_method(name, encoder=lambda: Scaled(1 / factor))
        return setting.apply(method).statistics["buffer_bytes"], method.model.state_dict()

    # Doubling is exact. In one column alone it is no normalisation, which bytes could stand for.
    (in_bytes, weights), (in_floats, expected) = run(1), run(torch.tensor([2.0] + [1.0] * 7))
    assert 2 * in_bytes < in_floats
    torch.testing.assert_close(weights, expected, rtol=0, atol=0)
