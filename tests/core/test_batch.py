import dataclasses

import pytest
import torch
from torch import distributions as reference

from sequoia_like import Observations
from sequoia_like.core.distributions import MASKED, Categorical, Normal


def test_batches_index_join_and_detach_through_dicts_and_nones():
    x = {"a": torch.arange(6.0).view(3, 2).requires_grad_(), "b": torch.arange(3)}
    batch = Observations(x, torch.tensor([7, 8, 9]))
    assert batch.batch_size == 3 and batch[1].batch_size == 1 and batch[1].done is None
    assert Observations.cat([batch[-1], batch[:2]]).task_labels.tolist() == [9, 7, 8]
    assert batch[torch.tensor([True, False, True])].x["b"].tolist() == [0, 2]
    assert not batch.detach().x["a"].requires_grad
    assert batch.to("meta").x["b"].is_meta
    with pytest.raises(dataclasses.FrozenInstanceError):
        batch.x = None


def categorical():
    logits = torch.randn(5, 4).index_fill(1, torch.tensor([2]), MASKED)
    return Categorical(logits), reference.Categorical(logits=logits)


def normal():
    mean, log_std = torch.randn(2, 5, 3)
    return Normal(mean, log_std), reference.Independent(reference.Normal(mean, log_std.exp()), 1)


@pytest.mark.parametrize("make", [categorical, normal])
def test_distributions_match_torch(make):
    (ours, theirs), (other, their_other) = make(), make()
    actions = ours.sample()
    torch.testing.assert_close(ours.log_prob(actions), theirs.log_prob(actions))
    torch.testing.assert_close(ours.entropy(), theirs.entropy())
    torch.testing.assert_close(ours.mode(), theirs.mode)
    torch.testing.assert_close(ours.kl(other), reference.kl_divergence(theirs, their_other))


def test_samples_follow_the_distribution():
    probabilities = torch.tensor([0.1, 0.6, 0.3])
    samples = Categorical(probabilities.log().expand(20_000, 3)).sample()
    torch.testing.assert_close(samples.bincount() / 20_000, probabilities, atol=0.015, rtol=0)
    samples = Normal(torch.full((20_000, 1), 2.0), torch.full((20_000, 1), 3.0).log()).sample()
    assert [samples.mean(), samples.std()] == pytest.approx([2, 3], abs=0.08)
