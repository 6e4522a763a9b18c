"""What users get wrong in environments of their own."""

import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict

from sequoia_like import Config, UserError
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.envs.packages import specs_for
from sequoia_like.experiments import run_study
from sequoia_like.experiments.engines.jobs import registered
from sequoia_like.methods import make_method
from sequoia_like.settings.rl.images import ImageRule
from sequoia_like.settings.rl.observations import ObservationCodec
from sequoia_like.settings.rl.tasks import TaskSet
from tests.support.data import blobs, tiny
from tests.support.envs import Counter


def tasks(dataset, setting="incremental_rl", **options):
    return TaskSet(tiny(setting, dataset=dataset, **options), 0)


def changed(call, change):
    def method(self, *arguments, **keywords):
        return change(getattr(Counter, call)(self, *arguments, **keywords))

    return type("Mine", (Counter,), {call: method})


@pytest.mark.parametrize("limit", [None, 15])
@pytest.mark.parametrize(
    ("call", "change", "message"),
    [
        ("reset", lambda answer: answer[0], r"reset of Mine must return \(observation, info\)"),
        ("step", lambda answer: answer[:4], r"step of Mine must return \(observation, reward"),
        ("reset", lambda answer: (np.zeros(4), {}), r"reset of Mine .* has shape \(4,\)"),
        ("step", lambda answer: (np.zeros(1), *answer[1:]), r"step of Mine .* has shape \(1,\)"),
        ("step", lambda answer: (answer[0], np.ones(2), *answer[2:]), "must be one number"),
    ],
)
def test_a_malformed_answer_is_named_before_training(call, change, message, limit):
    with pytest.raises(UserError, match=message):
        tasks(changed(call, change), max_episode_steps=limit)


def test_an_environment_may_refuse_a_random_action():
    class Strict(Counter):
        def step(self, action):
            raise ValueError("illegal")

    assert tasks(Strict, task_schedule=[{"length": 3}, {"length": 4}]).count == 2


def test_an_observation_may_lack_a_first_axis_of_one():
    assert tasks(type("Row", (Counter,), {"observation_space": Box(0, 9, (1, 2))})).count == 2


def test_an_id_that_cannot_travel_stays_behind_unless_it_is_named(monkeypatch):
    for name, arguments in (("Locked-v0", {"lock": threading.Lock()}), ("Plain-v0", {})):
        spec = EnvSpec(name, "tests.support.envs:Counter", kwargs=arguments)
        monkeypatch.setitem(gym.registry, name, spec)
    sent = {spec.id: spec for spec in specs_for([Counter])}
    assert "Locked-v0" not in sent and sent["Plain-v0"].entry_point is Counter
    assert [spec.id for spec in specs_for(["Locked-v0"])] == ["Locked-v0"]


class Derived(Counter):
    def __init__(self, angle=0.0):
        super().__init__(tag=np.cos(angle))
        self.angle = angle


class Overwriting(Counter):
    def reset(self, seed=None, options=None):
        self.length = 3
        return super().reset(seed, options)


class WithProperty(Counter):
    angle = property(lambda self: 0.0, lambda self, angle: setattr(self, "tag", np.cos(angle)))


def test_a_schedule_that_reaches_nothing_gets_a_warning():
    angles = [{"angle": 1}, {"angle": 0}]
    with pytest.warns(SequoiaWarning, match="angle of Derived, but it did not read"):
        tasks(Derived, task_schedule=angles)
    with pytest.warns(SequoiaWarning, match="length of Overwriting, but its reset overwrites"):
        tasks(Overwriting, task_schedule=[{"length": 5}, {}])
    # Any warning would be an error here.
    tasks(WithProperty, task_schedule=angles)
    tasks(Derived, task_schedule=[{"tag": 2, "length": 4}, {}])


def test_a_whole_number_that_drifts_gets_a_warning():
    with pytest.warns(SequoiaWarning, match="length is a whole number"):
        tasks(Counter, "continual_rl", task_schedule=[{"length": 3}, {"length": 9}])
    tasks(Counter, "continual_rl", task_schedule=[{"tag": 3}, {"tag": 9}])


def test_lambdas_that_share_a_loops_variable_get_a_warning():
    with pytest.warns(SequoiaWarning, match="tasks 0 and 1 make the same environment"):
        tasks([lambda: Counter(length) for length in (3, 4)])  # noqa: B023
    first, second = (lambda length=length: Counter(length) for length in (3, 4))
    assert tasks([first, second, first], nb_tasks=3).count == 3


def test_actions_that_lose_their_fractions_get_a_warning():
    whole = type("Whole", (Counter,), {"action_space": Box(-1, 1, (2,), np.int64)})
    with pytest.warns(SequoiaWarning, match="lose their fractions"):
        tasks(whole)


def test_the_results_say_how_the_tasks_differ():
    listed = [{"tests.support.envs:Counter": {"length": length}} for length in (3, 4)]
    results = tiny("incremental_rl", dataset=listed).apply(make_method("random"))
    assert [task["arguments"] for task in results.tasks] == [{"length": 3}, {"length": 4}]
    assert "permute" not in results.summary()
    assert (
        "permute" in tiny("incremental_rl", dataset=Counter).apply(make_method("random")).summary()
    )


def test_bounds_that_clip_every_score_get_a_warning():
    config = Config(eval_every=60, reference_runs=True)
    with pytest.warns(SequoiaWarning, match="outside the score_bounds .* from 3 to 3"):
        setting = tiny("incremental_rl", dataset=Counter, score_bounds=[10, 20])
        setting.apply(make_method("random"), config)


def test_success_has_its_bounds_by_itself():
    succeeding = changed("step", lambda answer: (*answer[:4], {"success": answer[0][0] > 3}))
    dataset = [partial(succeeding, length) for length in (3, 4)]
    setting = tiny("incremental_rl", dataset=dataset, score="success")
    results = setting.apply(make_method("random"), Config(eval_every=60, reference_runs=True))
    assert results.auc == [0, 1] and results.cw_forgetting == 0


def test_isolation_under_running_statistics_gets_a_warning():
    method = partial(make_method, "a2c+pnn", hidden=[4])
    with pytest.warns(SequoiaWarning, match="pnn will forget"):
        tiny("task_incremental_rl", wrappers=["NormalizeObservation"]).apply(method())
    with pytest.warns(SequoiaWarning, match="changes the rewards") as caught:
        tiny("task_incremental_rl", wrappers=["NormalizeReward"]).apply(method())
    assert len(caught) == 1


@pytest.mark.slow
def test_a_studys_workers_know_an_id_that_the_script_has_registered(tmp_path):
    options = {"setting": "incremental_rl", "nb_tasks": 1, "train_steps_per_task": 16, "seeds": 0}
    options |= {"dataset": "OfScript-v0", "methods": ["random"], "output_dir": tmp_path}
    with pytest.raises(UserError, match="write MODULE:OfScript-v0"):
        run_study(**options)
    gym.register("OfScript-v0", Counter, kwargs={"length": 7})
    try:
        [results] = run_study(**options).report.results
    finally:
        del gym.registry["OfScript-v0"]
    assert results.objective == 7


def test_an_observation_that_lacks_a_key_or_a_keys_shape_is_named():
    def with_parts(**parts):
        space = Dict({"position": Counter.observation_space})
        return type(
            "Keyed", (Counter,), {"observation_space": space, "_observation": lambda _: parts}
        )

    with pytest.raises(UserError, match=r"reset of Keyed .* KeyError\('position'\)"):
        tasks(with_parts(place=np.zeros(2)))
    with pytest.raises(UserError, match=r"position has shape \(3,\)"):
        tasks(with_parts(position=np.zeros(3)))


def test_a_number_in_place_of_an_array_of_one_is_refused():
    members = {"observation_space": Box(0, 9, (1,)), "_observation": lambda _: 1.0}
    with pytest.raises(UserError, match=r"it has shape \(\)"):
        tasks(type("Bare", (Counter,), members))


def test_a_wrapper_that_spoils_a_known_environment_is_noticed():
    class Halving(gym.ObservationWrapper):
        def observation(self, observation):
            return observation[:2]

    with pytest.raises(UserError, match=r"reset of CartPole-v1 .* has shape \(2,\)"):
        tasks("CartPole-v1", wrappers=[Halving])


def test_a_schedule_is_trusted_where_setting_an_attribute_runs_code():
    class Forwarding(Derived):
        def __setattr__(self, name, value):
            super().__setattr__(name, value)
            if name == "angle":
                self.tag = np.cos(value)

    # Any warning would be an error here.
    assert tasks(Forwarding, task_schedule=[{"angle": 1}, {"angle": 0}]).count == 2


def test_only_an_unknown_id_without_a_module_gets_the_hint_at_one():
    with pytest.raises(UserError, match="write MODULE:Unheard-v0"):
        tasks("Unheard-v0")
    for dataset in ("tests.support.envs:Unheard-v0", {"CartPole-v1": {"colour": "red"}}):
        with pytest.raises(UserError, match="Cannot make the environment") as refusal:
            tasks(dataset)
        assert "MODULE" not in str(refusal.value)


def test_a_score_of_success_that_is_never_mentioned_gets_a_warning():
    with pytest.warns(SequoiaWarning, match="no episode of this evaluation had success") as caught:
        results = tiny("incremental_rl", dataset=Counter, score="success").apply(
            make_method("random")
        )
    assert len(caught) == 1 and results.objective == 0


def test_bounds_below_every_score_get_a_warning_too():
    setting = tiny("incremental_rl", dataset=Counter, score_bounds=[-1, 1])
    with pytest.warns(SequoiaWarning, match=r"outside the score_bounds \[-1.0, 1.0\]"):
        setting.apply(make_method("random"), Config(eval_every=60, reference_runs=True))


def test_a_studys_registrations_hold_the_ids_of_all_its_datasets_and_no_others(monkeypatch):
    for name in ("Alone-v0", "Listed-v0", "Given-v0", "Unused-v0"):
        monkeypatch.setitem(gym.registry, name, EnvSpec(name, Counter))
    listed = ["Listed-v0", {"Given-v0": {"length": 4}}]
    known = registered({"dataset": "Alone-v0"}, {"dataset": listed}, {"dataset": blobs()}, {})
    assert [spec.id for spec in known.environments] == ["Alone-v0", "Listed-v0", "Given-v0"]


def test_an_observation_without_its_first_axis_is_not_repeated_into_the_padding():
    padded = {None: np.zeros((1, 2, 2))}
    ObservationCodec(Box(0, 9, (1, 2)), ImageRule("auto", True)).write(np.array([3, 7]), padded, 0)
    assert padded[None].tolist() == [[[3, 7], [0, 0]]]
