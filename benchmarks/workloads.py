"""The first two tasks of the CIFAR presets, shortened, and the steps of them that are timed."""

import math

from peers.cifar import Protocol, Schedule
from peers.timing import Window

DERPP_CLASSES, ICARL_CLASSES = 4, 20


def derpp(train_images: int, test_images: int, is_small: bool = False) -> tuple[Protocol, Window]:
    """An epoch of each task of seq_cifar10. Updates are timed within the second, on a full buffer.

    That leaves out the start of a loader's workers, and the epoch's shorter last batch.
    """
    batch_size, buffer_size = (4, 8) if is_small else (32, 500)
    if 2 * train_images < buffer_size:
        raise ValueError(f"{train_images} images of a class do not fill a buffer of {buffer_size}.")
    images = (train_images, test_images)
    protocol = Protocol((2, 2), *images, batch_size, buffer_size, Schedule(1, 0.03))
    epoch = math.ceil(2 * train_images / batch_size)
    return protocol, Window(epoch + math.ceil(epoch / 8), 2 * epoch - 1, 2 * epoch)


def icarl(train_images: int, test_images: int, is_small: bool = False) -> tuple[Protocol, Window]:
    """A few epochs of each task of cifar100_b0_inc10. The second's are timed, but for its first."""
    batch_size, epochs, decay = (32, 2, 1) if is_small else (128, 6, 4)
    # 2,000 exemplars with all of a class's 500 images.
    buffer_size = 20 * (train_images // 5)
    schedules = Schedule(epochs, 0.1, (decay,), 2e-4), Schedule(epochs, 0.1, (decay,), 5e-4)
    protocol = Protocol((10, 10), train_images, test_images, batch_size, buffer_size, *schedules)
    before = epochs * math.ceil(10 * train_images / batch_size)
    epoch = math.ceil((10 * train_images + buffer_size) / batch_size)
    total = before + epochs * epoch
    return protocol, Window(before + epoch, total, total, unit=epoch)
