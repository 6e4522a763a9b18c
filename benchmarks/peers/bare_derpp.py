"""DER++ in plain PyTorch, with a whole update in one CUDA graph. On the CPU it runs eagerly.

An update does what ours does: it gathers bytes, crops, flips and normalises three batches, passes
each through the network, steps, and offers the incoming rows to a reservoir.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import resnet18

from peers.cifar import Data, Protocol
from peers.timing import Stopwatch, Timing, Window

# As in the preset seq_cifar10.
_ALPHA, _BETA = 0.2, 0.5
_MEAN, _STD = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2615)
_SIDE, _PADDING = 32, 4
_EAGER_UPDATES = 3


class _Learner:
    """Whatever an update reads or writes has a fixed shape and address."""

    def __init__(self, protocol: Protocol, x: Tensor, y: Tensor, in_bf16: bool) -> None:
        self.x, self.y, self.device, self.in_bf16 = x, y, x.device, in_bf16
        self.capacity, classes = protocol.buffer_size, sum(protocol.increments)
        network = resnet18(num_classes=classes)
        network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
        self.network = network.to(self.device, memory_format=torch.channels_last)
        rate = protocol.schedule.learning_rate
        self.optimizer = torch.optim.SGD(self.network.parameters(), rate)
        self.mean, self.std = (255 * torch.tensor(v, device=self.device) for v in (_MEAN, _STD))
        # The next update's rows of `x`.
        self.rows = y.new_zeros(protocol.batch_size)
        self.seen = y.new_zeros(())
        # Until rows arrive it holds the first image. One more slot takes those that it turns down.
        slots = y.new_zeros(self.capacity + 1)
        self.buffer = x[slots], y[slots], self.mean.new_zeros(len(slots), classes)

    def _range(self, count: int) -> Tensor:
        return torch.arange(count, device=self.device)

    def _random(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device)

    def logits(self, *batches: Tensor) -> list[Tensor]:
        inputs = [((images - self.mean) / self.std).permute(0, 3, 1, 2) for images in batches]
        with torch.autocast(self.device.type, torch.bfloat16, self.in_bf16):
            return [self.network(x).float() for x in inputs]

    def _augmented(self, images: Tensor) -> Tensor:
        count = len(images)
        shifts = (self._random(2, count, 1) * (2 * _PADDING + 1)).long()
        down, across = shifts + self._range(_SIDE)
        across = torch.where(self._random(count, 1) < 0.5, across.flip(1), across)
        padded = F.pad(images, (0, 0, *[_PADDING] * 4))
        return padded[self._range(count)[:, None, None], down[:, :, None], across[:, None]]

    def _draw(self) -> list[Tensor]:
        keys = self._random(self.capacity) + (self._range(self.capacity) < self.seen)
        slots = keys.topk(len(self.rows)).indices
        return [part[slots] for part in self.buffer]

    def _offer(self, *parts: Tensor) -> None:
        places = self.seen + self._range(len(self.rows))
        drawn = (self._random(len(places)) * (places + 1)).long().clamp(max=self.capacity)
        slots = torch.where(places < self.capacity, places, drawn)
        is_overwritten = (slots[:, None] == slots).triu(1).any(1)
        slots = slots.masked_fill(is_overwritten, self.capacity)
        for stored, part in zip(self.buffer, parts, strict=True):
            stored.index_copy_(0, slots, part)
        self.seen.add_(len(slots))

    def update(self) -> None:
        x, y = self.x[self.rows], self.y[self.rows]
        (first, _, then), (second, labels, _) = self._draw(), self._draw()
        incoming, now, replayed = self.logits(*map(self._augmented, (x, first, second)))
        loss = F.cross_entropy(incoming, y) + _ALPHA * F.mse_loss(now, then)
        self.optimizer.zero_grad()
        (loss + _BETA * F.cross_entropy(replayed, labels)).backward()
        self.optimizer.step()
        self._offer(x, y, incoming.detach())


def _graphed(update: Callable[[], None]) -> Callable[[], None]:
    """The first calls run eagerly on a side stream, as capture requires."""
    graph, stream, calls = torch.cuda.CUDAGraph(), torch.cuda.Stream(), 0

    def call() -> None:
        nonlocal calls
        calls += 1
        if calls <= _EAGER_UPDATES:
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                update()
            torch.cuda.current_stream().wait_stream(stream)
            return
        if calls == _EAGER_UPDATES + 1:
            with torch.cuda.graph(graph, stream=stream):
                update()
        graph.replay()

    return call


def time_derpp(
    protocol: Protocol, data: Data, window: Window, device: str, in_bf16: bool = False
) -> Timing:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    watch, size = Stopwatch(window, device), protocol.batch_size
    x, y, x_test, y_test = (torch.from_numpy(array).to(device) for array in data)
    learner = _Learner(protocol, x, y, in_bf16)
    update = learner.update if device == "cpu" else _graphed(learner.update)
    for own in torch.arange(len(y)).split([n * protocol.train_images for n in protocol.increments]):
        order = own[torch.randperm(len(own))]
        # A graph has one batch size, so the last batch is filled up.
        for rows in torch.cat([order, order[: -len(order) % size]]).to(device).split(size):
            learner.rows.copy_(rows)
            update()
            watch.count()
    learner.network.eval()
    with torch.no_grad():
        predicted = torch.cat(learner.logits(*x_test.split(500))).argmax(1)
    return watch.timing((predicted == y_test).float().mean().item())
