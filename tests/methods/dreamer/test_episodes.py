import numpy as np
import torch

from sequoia_like.methods.dreamer.episodes import EpisodeReservoir
from sequoia_like.methods.dreamer.sequences import Sequences


def filled(capacity, lengths_of_lanes, length=4, seed=0):
    """A step's x is its lane, its episode's number in the lane, and its time in the episode."""
    lanes = len(lengths_of_lanes)
    buffer = EpisodeReservoir(capacity, torch.Generator().manual_seed(seed), lanes, length)
    streams = [
        [(lane, episode, time) for episode, size in enumerate(sizes) for time in range(size)]
        for lane, sizes in enumerate(lengths_of_lanes)
    ]
    for step in zip(*streams, strict=True):
        x, zeros = torch.tensor(step), torch.zeros(lanes)
        buffer.add_steps(Sequences(x, zeros, zeros, x[:, 2] == 0, zeros > 0), torch.arange(lanes))
    return buffer


def test_only_whole_episodes_are_held_and_a_sequence_follows_them():
    lengths = [[3, 5, 2] * 12, [4, 6] * 12]
    drawn = filled(40, lengths).draw(3000)
    held = {tuple(step) for step in drawn.x.flatten(0, 1).tolist()}
    assert 34 < len(held) <= 40
    assert held == {(lane, e, t) for lane, e, _ in held for t in range(lengths[lane][e])}
    for steps, firsts in zip(drawn.x.tolist()[:200], drawn.is_first.tolist(), strict=False):
        for (lane, e, t), after, is_first in zip(steps, steps[1:], firsts[1:], strict=False):
            assert is_first == (t == lengths[lane][e] - 1)
            assert after[2] == 0 if is_first else after == [lane, e, t + 1]


def test_old_and_new_episodes_are_equally_likely_to_stay():
    counts = np.zeros(20)
    for seed in range(150):
        steps = filled(12, [[2] * 21], seed=seed).rows.x
        counts += np.isin(np.arange(20), steps[:, 1])
    # Five places for twenty finished episodes. The deviation of a quarter's share is about 0.014.
    np.testing.assert_allclose(counts.reshape(4, 5).mean(1) / 150, 0.25, atol=0.045)


def test_each_step_is_equally_likely_at_each_place():
    x = filled(20, [[1, 7, 2]]).draw(10_000).x
    for place in x.unbind(1):
        _, counts = place.unique(dim=0, return_counts=True)
        assert len(counts) == 10 and (counts - 1000).abs().max() < 120


def test_an_episode_longer_than_the_buffer_is_held_in_parts():
    drawn = filled(10, [[50], [50]]).draw(500)
    follows = drawn.x[:, 1:, 2] == drawn.x[:, :-1, 2] + 1
    assert (follows | drawn.is_first[:, 1:]).all() and drawn.x[..., 2].max() == 49
