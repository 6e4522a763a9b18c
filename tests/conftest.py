import collections
import functools

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in (item for item in items if "gpu" in item.fixturenames):
        item.add_marker(pytest.mark.cuda)
    cases = collections.Counter()
    for item in (item for item in items if item.get_closest_marker("mostly_slow")):
        if cases[item.function] % 8:
            item.add_marker(pytest.mark.slow)
        cases[item.function] += 1


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and "gpu" not in item.fixturenames:
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


# The fixtures import what they need, so that xdist's controller starts without torch.
@pytest.fixture(autouse=True, scope="session")
def quick_runs():
    import torch
    from lightning_fabric.utilities import registry

    # The tests run two at a time.
    torch.set_num_threads(1)
    # Each Trainer would read every installed package's entry points: a third of a tiny run.
    registry.entry_points = functools.cache(registry.entry_points)


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """Each test starts from one seed, and what it registers ends with it."""
    import torch

    from sequoia_like.methods import registry

    torch.manual_seed(0)
    for names in (registry.METHODS, registry.STRATEGIES):
        monkeypatch.setattr(names, "added", {})
    registry.load_plugins.cache_clear()


@pytest.fixture(autouse=True)
def plots_on_request(request, monkeypatch):
    """Drawing a run's plots takes longer than a tiny run."""
    from sequoia_like import Results
    from sequoia_like.experiments import Report

    if request.node.get_closest_marker("plots") is None:
        monkeypatch.setattr(Results, "make_plots", lambda results: {})
        monkeypatch.setattr(Report, "make_plots", lambda report: {})


@pytest.fixture
def gpu():
    """The machine's GPU, or else a simulated one."""
    from tests.support.simulated_gpu import any_gpu

    with any_gpu() as found:
        yield found
