"""A subclass from before an option keeps its own field of that name."""

import copy

import pytest

from sequoia_like import Config
from sequoia_like.core.absence import declared_when_absent
from sequoia_like.core.state import checksum
from sequoia_like.experiments.option_table import option_table
from sequoia_like.methods import BaselineMethod, Strategy
from sequoia_like.methods.factory import Recipe
from sequoia_like.settings import SETTINGS
from tests.support.data import tiny

LATER = sorted(declared_when_absent(BaselineMethod.HParams))


class Namesakes(BaselineMethod):
    HParams = type(
        "HParams",
        (BaselineMethod.HParams,),
        {"__annotations__": dict.fromkeys(LATER, float), **dict.fromkeys(LATER, 0.5)},
    )


class Slowing(Strategy):
    method = None

    def on_task_start(self, task_id):
        self.method.hparams.learning_rate /= 2
        if isinstance(self.method, Namesakes):
            self.method.hparams.lr_decay /= 2


def trained(cls, setting, **options):
    method = cls(hidden=[4], lr_schedule="cosine", strategies=[strategy := Slowing()], **options)
    strategy.method = method
    return method, tiny(setting).apply(method, Config(seed=0))


@pytest.mark.parametrize("setting", ["incremental_sl", "incremental_rl"])
def test_namesakes_of_later_options_are_the_users_and_change_no_weight(setting):
    assert {"warmup_epochs", "precision", "layer_norm", "max_tokens"} <= {*LATER}
    with pytest.warns(match="has its own option") as caught:
        own, results = trained(Namesakes, setting, **dict.fromkeys(LATER, 0.25))
    assert len(caught) == len(LATER)
    plain, _ = trained(BaselineMethod, setting)
    assert checksum(own.model.state_dict()) == checksum(plain.model.state_dict())
    assert {results.config[name] for name in LATER} == {0.25} == {own.hparams.precision}
    assert copy.deepcopy(own.updater.options).precision == "32"


def test_help_shows_a_namesake_where_the_built_in_option_does_not_apply():
    table = option_table(SETTINGS["incremental_rl"], Recipe.parse(f"{__name__}:Namesakes"), {})
    assert table["lr_decay"].applies and not table["max_epochs"].applies


def test_a_subclass_gives_a_later_option_another_default_through_its_constructor():
    class Normalised(BaselineMethod):
        def __init__(self, hparams=None, **options):
            super().__init__(hparams, **{"layer_norm": True} | options)

    assert "LayerNorm" in str(trained(Normalised, "incremental_sl")[0].model)
