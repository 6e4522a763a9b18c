import pytest
import torch

from sequoia_like.core.batch_sizes import evaluation_batch_size


@pytest.mark.parametrize(
    ("values", "on_cpu", "on_gpu"),
    [
        (1, 512, 1024),
        (28 * 28, 512, 1024),
        (32 * 32, 128, 1024),
        (3 * 32 * 32, 64, 1024),
        (3 * 64 * 64, 16, 512),
        (3 * 224 * 224, 16, 64),
        (3 * 2000 * 2000, 16, 16),
    ],
)
def test_larger_samples_get_smaller_batches(values, on_cpu, on_gpu):
    assert evaluation_batch_size(values, torch.device("cpu")) == on_cpu
    assert evaluation_batch_size(values, torch.device("cuda:1")) == on_gpu
