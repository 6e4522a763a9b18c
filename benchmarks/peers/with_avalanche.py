"""Split Fashion-MNIST in Avalanche. As a script: python -m peers.with_avalanche FOLDER SEED."""

import sys
import time

import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training.plugins import EvaluationPlugin, EWCPlugin, ReplayPlugin
from avalanche.training.supervised import Naive
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, TensorDataset
from torchvision.transforms import ToTensor

from peers import fashion

PLUGINS = {
    "baseline": lambda: [],
    "er": lambda: [ReplayPlugin(fashion.BUFFER_SIZE)],
    # Online, since its cost otherwise grows with each task.
    "ewc": lambda: [EWCPlugin(5000, mode="online", decay_factor=1.0)],
}


class Pictures(Dataset):
    """As torchvision's FashionMNIST gives its samples."""

    def __init__(self, images: Tensor, labels: Tensor) -> None:
        self.images, self.targets, self.transform = images, labels, ToTensor()

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index].numpy())), int(self.targets[index])


def train(data: fashion.Data, method: str, ready: bool, seed: int) -> tuple[float, float]:
    """The seconds and the accuracy. `ready` gives it float tensors in place of pictures."""
    kind, data = (TensorDataset, fashion.as_floats(data)) if ready else (Pictures, data)
    benchmark = nc_benchmark(
        kind(*data[:2]), kind(*data[2:]), fashion.TASKS, task_labels=False, shuffle=False
    )
    torch.manual_seed(seed)
    start = time.perf_counter()
    model = fashion.network()
    strategy = Naive(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), 1e-3),
        train_mb_size=fashion.BATCH_SIZE,
        eval_mb_size=fashion.EVALUATION_BATCH_SIZE,
        plugins=PLUGINS[method](),
        evaluator=EvaluationPlugin(accuracy_metrics(experience=True, stream=True), loggers=[]),
    )
    for experience in benchmark.train_stream:
        strategy.train(experience)
        scores = strategy.eval(benchmark.test_stream)
    return time.perf_counter() - start, scores["Top1_Acc_Stream/eval_phase/test_stream/Task000"]


if __name__ == "__main__":
    print(train(fashion.load(sys.argv[1]), "baseline", False, int(sys.argv[2]))[1])
