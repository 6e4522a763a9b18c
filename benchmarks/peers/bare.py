"""Plain PyTorch, with no framework. Each function returns its seconds and its result."""

import time

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from peers import fashion


def fine_tune(data: fashion.Data, seed: int) -> tuple[float, float]:
    x, y, x_test, y_test = fashion.as_floats(data)
    torch.manual_seed(seed)
    start = time.perf_counter()
    model = fashion.network()
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for task in range(fashion.TASKS):
        own = (y // 2 == task).nonzero()[:, 0]
        for rows in own[torch.randperm(len(own))].split(fashion.BATCH_SIZE):
            optimizer.zero_grad()
            F.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            batches = x_test.split(fashion.EVALUATION_BATCH_SIZE)
            predicted = torch.cat([model(batch).argmax(1) for batch in batches])
        accuracy = (predicted == y_test).float().mean().item()
    return time.perf_counter() - start, accuracy


def fisher_by_example(model: nn.Module, x: Tensor) -> tuple[float, float]:
    """A backward pass for each example and class. The result is the Fisher's trace."""
    start = time.perf_counter()
    parameters = list(model.parameters())
    sums = [torch.zeros_like(parameter) for parameter in parameters]
    for example in x:
        for log_p in model(example[None])[0].log_softmax(0):
            gradients = torch.autograd.grad(log_p, parameters, retain_graph=True)
            torch._foreach_addcmul_(sums, gradients, gradients, log_p.exp().item())
    return time.perf_counter() - start, sum(total.sum().item() for total in sums) / len(x)
