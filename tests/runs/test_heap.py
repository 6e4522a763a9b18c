import platform
import resource

import pytest
import torch

from tests.support.data import tiny
from tests.support.spies import with_fit


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has the setting")
def test_in_training_freed_memory_is_used_again_without_the_kernel():
    faults = []

    def fit(train_env, valid_env):
        for _ in range(4):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            # 16,384 pages, more than glibc would ever keep by itself.
            torch.ones(2**24)
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

    tiny("traditional_sl").apply(with_fit(fit))
    assert min(faults) < 16
