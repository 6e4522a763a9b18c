"""How many samples a device should be given at once, where no gradient is needed."""

import torch

_SMALLEST = 16
# A CPU is quickest while a convolution's activations fit its cache.
_CPU_VALUES = 64 * 3 * 32 * 32
# Samples of up to this size are mostly for small networks, where each call's overhead counts more.
_SMALL_SAMPLE = 28 * 28
# A GPU is limited by its memory.
_GPU_VALUES = 64 * 3 * 224 * 224


def evaluation_batch_size(
    values_per_sample: int, device: torch.device, are_tokens: bool = False
) -> int:
    """A power of two. It depends on no measurement, so a run's scores repeat to the bit."""
    if are_tokens:
        # Each becomes hundreds of values.
        return _SMALLEST if device.type == "cpu" else 128
    if device.type != "cpu":
        fitting = min(1024, _GPU_VALUES // max(1, values_per_sample))
    elif values_per_sample <= _SMALL_SAMPLE:
        fitting = 512
    else:
        fitting = _CPU_VALUES // values_per_sample
    return 1 << (max(_SMALLEST, fitting).bit_length() - 1)
