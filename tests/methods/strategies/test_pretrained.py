"""The strategies for pretrained transformers, against their formulas."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from sequoia_like import Config, Observations, Rewards, UserError
from sequoia_like.methods import Rows, Step, Strategy, make_method
from sequoia_like.methods.registry import STRATEGIES
from sequoia_like.methods.strategies.pretrained.inflora import free_directions, grown_basis
from tests.support.data import images, tiny
from tests.support.spies import recorded, trained
from tests.support.transformers import WIDTH, pictures, shallow

SMALL = {
    "lora": {"rank": 2},
    "olora": {"rank": 2},
    "inflora": {"rank": 2, "threshold": 0.8},
    "l2p": {"pool_size": 4, "top_k": 2, "length": 2},
    "dualprompt": {"shared_blocks": [0], "blocks": [1], "length": 2},
    "coda_prompt": {"pool_size": 6, "blocks": [0, 1], "length": 2},
}


def three_tasks(kind="incremental_sl"):
    return tiny(kind, dataset=images(channels=3, classes=6), nb_tasks=3, val_fraction=0)


def run(method, config=None, kind="incremental_sl", **options):
    small = {
        name: SMALL[name] | options.pop(name, {}) for name in method.split("+") if name in SMALL
    }
    usual = {"encoder": shallow, "max_epochs": 1, "learning_rate": 0.02}
    return trained(three_tasks(kind), method, config, **usual | small | options)


def with_weights_after_each_task(name, **options):
    strategy = STRATEGIES.get(name)(**SMALL.get(name, {}) | options)
    usual = {"encoder": shallow, "max_epochs": 1, "learning_rate": 0.02, "weight_decay": 0.1}
    return strategy, recorded(three_tasks(), strategy, **usual).weights[1:]


def step_on(method, x):
    observations = Observations(x, torch.zeros(len(x), dtype=torch.long))
    rows = Rows(observations, Rewards(observations.task_labels))
    return Step(rows, method.model(observations), {}, True)


def cosine(a, b):
    return float(a @ b / (a.norm() * b.norm()))


@pytest.mark.parametrize(
    ("name", "options"),
    [("lora", {"pairs": "per_task"}), *((n, {}) for n in ("olora", "inflora", "coda_prompt"))],
)
def test_what_a_task_has_added_stays_as_it_left_it(name, options):
    _, (first, second, last) = with_weights_after_each_task(name, **options)
    own = [key for key in second if key.startswith("encoder.")]
    assert len(first) < len(second) < len(last)
    assert all(
        torch.equal(last[key], weights[key])
        for weights in (first, second)
        for key in own
        if key in weights
    )


def test_dualprompt_keeps_old_tasks_prefixes_and_trains_the_shared_one():
    _, (first, _, last) = with_weights_after_each_task("dualprompt")
    changed = {k for k in first if k.startswith("encoder.") and not torch.equal(first[k], last[k])}
    assert changed == {"encoder.prompters.0.shared"}


@torch.no_grad()
def test_oloras_penalty():
    with torch.enable_grad():
        method = run("olora", olora={"coefficient": 0.3})
    [olora] = method.strategies
    wanted = sum(
        abs(float(old @ new))
        for branch in olora.branches
        for task in (0, 1)
        for old in branch.downs[task]
        for new in branch.downs[2]
    )
    assert float(olora.extra_loss(None).loss) == pytest.approx(0.3 * wanted, rel=1e-4)


def test_infloras_directions_on_a_matrix_whose_singular_values_are_known():
    axes = torch.linalg.qr(torch.randn(5, 5, dtype=torch.float64)).Q
    moment = axes @ torch.tensor([4.0, 3, 2, 1, 0]).double().diag() @ axes.T

    def spanned(basis):
        return (axes.T @ basis).square().sum(1).round(decimals=6).tolist()

    # The squares are 16, 9, 4 and 1, of 30.
    assert spanned(grown_basis(moment, axes[:, :0], 0.8)) == [1, 1, 0, 0, 0]
    assert spanned(grown_basis(moment, axes[:, :0], 0.85)) == [1, 1, 1, 0, 0]
    assert spanned(grown_basis(moment, axes[:, 2:3], 0.65)) == [1, 0, 1, 0, 0]
    assert spanned(grown_basis(moment, axes[:, :2], 0.8)) == [1, 1, 0, 0, 0]
    vectors, values = free_directions(moment, axes[:, :1])
    assert spanned(vectors) == [0, 1, 1, 1, 0] and values.tolist() == pytest.approx([3, 2, 1])


def test_infloras_new_pairs_do_not_read_the_old_tasks_directions():
    method = run("inflora")
    [inflora], setting = method.strategies, three_tasks()
    # The first block's inputs do not depend on any pair.
    backbone, (x, y, *_) = method.model.encoder.backbone, setting.dataset
    first = torch.tensor(x[y < 2]) / 255
    tokens = backbone.blocks[0].norm1(backbone.embedding(first).view(-1, WIDTH)).double().numpy()
    vectors, values, _ = np.linalg.svd(tokens.T @ tokens)
    kept = vectors[:, : np.searchsorted(np.cumsum(values**2) / (values**2).sum(), 0.8) + 1]
    downs = [down.numpy() for down in inflora.keys[0].downs]
    np.testing.assert_allclose(abs(downs[0] @ vectors[:, :2]), np.eye(2) / 3**0.5, atol=1e-4)
    np.testing.assert_allclose(np.vstack(downs[1:]) @ kept, 0, atol=1e-4)
    assert all(up.abs().max() > 0 for up in (*inflora.keys[0].ups, *inflora.values[0].ups))


@torch.no_grad()
def test_l2p_chooses_for_each_sample():
    with torch.enable_grad():
        method = run("l2p")
    [l2p], queries = method.strategies, torch.randn(5, WIDTH)
    prompts = l2p.pool(queries)
    for query, tokens, total in zip(queries, prompts.tokens, prompts.extras["l2p"], strict=True):
        cosines = [cosine(query, key) for key in l2p.pool.keys]
        best = sorted(range(4), key=lambda number: -cosines[number])[:2]
        assert torch.equal(tokens, torch.cat([l2p.pool.prompts[number] for number in best]))
        assert float(total) == pytest.approx(sum(cosines[number] for number in best), abs=1e-5)
    x = pictures()
    wanted = -0.1 * l2p.pool(method.model.encoder.backbone(x)).extras["l2p"].mean()
    torch.testing.assert_close(l2p.extra_loss(step_on(method, x)).loss, wanted)


@torch.no_grad()
def test_dualprompt_trains_the_tasks_prefix_and_tests_with_the_nearest_keys():
    with torch.enable_grad():
        [dual] = run("dualprompt").strategies
    own = dual.prefixes
    queries = torch.stack([own.keys[task] for task in (1, 0, 2)]) + 0.01
    for is_training, tasks in ((False, (1, 0, 2)), (True, (2, 2, 2))):
        prompts = own.train(is_training)(queries)
        for row, task in enumerate(tasks):
            for part in (0, 1):
                assert torch.equal(prompts.prefixes[0][part][row], own.shared[0, part])
                assert torch.equal(prompts.prefixes[1][part][row], own.of_task[task][0, part])
    wanted = [cosine(query, own.keys[2]) for query in queries]
    assert prompts.extras["dualprompt"].tolist() == pytest.approx(wanted, abs=1e-5)


@torch.no_grad()
def test_coda_prompts_sum_and_its_start():
    with torch.enable_grad():
        [coda] = run("coda_prompt").strategies
    own, query = coda.prefixes, torch.randn(WIDTH)
    components = zip(own.prompts()[1], own.keys()[1], own.attention()[1], strict=True)
    wanted = sum(cosine(query * a, k) * p for p, k, a in components).view(2, 2, WIDTH)
    torch.testing.assert_close(torch.cat(own(query[None]).prefixes[1]), wanted)
    own.keys.add_task(2, torch.Generator())
    keys = own.keys()[0]
    torch.testing.assert_close(keys[6:] @ keys.T, torch.eye(8)[6:], rtol=0, atol=1e-5)


def test_slca_stores_gaussians_aligns_a_copy_and_slows_the_encoder():
    method = run("slca", slca={"samples_per_class": 4000, "encoder_learning_rate": 1e-5})
    [slca], (x, y, *_) = method.strategies, three_tasks().dataset
    features = method.model.eval().encoder(torch.tensor(x[y == 5]) / 255).detach().numpy()
    task, mean, root = slca.gaussians[5]
    np.testing.assert_allclose(mean, features.mean(0), atol=1e-5)
    np.testing.assert_allclose(root @ root.T, np.cov(features.T) + 1e-4 * np.eye(WIDTH), atol=1e-5)
    drawn = next(slca._drawn()).observations.x
    np.testing.assert_allclose(drawn.mean(0), (0.9 + 0.1 / 3) * slca.gaussians[0][1], atol=0.03)
    assert task == 3 and {g["lr"] for g in method.model.optimizer.param_groups} == {0.02, 1e-5}

    logits = slca.aligned(drawn[:4])
    norm = sum(logits[:, start : start + 2].norm(dim=1) for start in (0, 2, 4)) / 3
    labels = torch.tensor([0, 3, 5, 1])
    wanted = F.cross_entropy(logits / norm[:, None] / 0.1, labels)
    torch.testing.assert_close(slca._loss(Rows(Observations(drawn[:4]), Rewards(labels))), wanted)


def test_slcas_alignment_changes_the_predictions_and_not_the_training():
    def blobs(name, **options):
        setting = tiny("incremental_sl")
        return trained(setting, name, hidden=[16], learning_rate=0.01, max_epochs=2, **options)

    aligned = blobs("slca", slca={"encoder_learning_rate": 0.01, "learning_rate": 0.1})
    plain = blobs("baseline", active_classes="current")
    own = aligned.model.state_dict()
    assert all(torch.equal(own[key], value) for key, value in plain.model.state_dict().items())
    assert aligned.results.objective == 1
    assert not torch.equal(
        aligned.strategies[0].aligned.weight, plain.model.get_classifier().weight
    )


@pytest.mark.parametrize(
    ("method", "kind", "options", "wanted"),
    [
        ("l2p", "incremental_sl", {}, "current"),
        ("l2p", "incremental_sl", {"active_classes": "seen"}, "seen"),
        ("l2p", "traditional_sl", {}, "all"),
        ("l2p", "task_incremental_sl", {}, None),
        ("l2p+icarl", "incremental_sl", {}, "all"),
        ("lora", "incremental_sl", {}, "all"),
    ],
)
def test_the_papers_logit_mask_is_the_default_where_it_can_act(method, kind, options, wanted):
    assert (
        run(method, kind=kind, max_steps=1, **options).results.config.get("active_classes")
        == wanted
    )


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("lora+er", {}),
        ("ewc+lora", {"ewc": {"samples": 6}}),
        ("l2p+derpp", {}),
        ("olora+l2p", {}),
        ("coda_prompt+lwf", {}),
    ],
)
def test_they_compose(method, options):
    [alone] = [name for name in method.split("+") if name in SMALL][:1]
    both, own = (each.model.encoder.state_dict() for each in (run(method, **options), run(alone)))
    assert any(not torch.equal(both[key], value) for key, value in own.items())


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", SMALL)
def test_a_prediction_does_not_depend_on_its_batch(name):
    method, x = run(name), pictures(7)
    whole = method.predict(Observations(x)).distribution.logits
    alone = [method.predict(Observations(row[None])).distribution.logits for row in x]
    torch.testing.assert_close(whole, torch.cat(alone), rtol=1e-4, atol=1e-4)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", SMALL)
def test_on_a_gpu_with_graphs(name, gpu):
    options = {"augment": ["flip"], "max_epochs": 2, "optimizer": "sgd"}
    eager, graphed = (
        run(name, Config(device="cuda"), cuda_graphs=graphs, **options) for graphs in (False, True)
    )
    assert gpu.replays
    torch.testing.assert_close(
        graphed.model.state_dict(), eager.model.state_dict(), rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("l2p", {"l2p": {"top_k": 9}}, "larger than its pool_size"),
        ("dualprompt", {"dualprompt": {"blocks": [2]}}, "blocks 0 to 1, and no 2"),
        ("dualprompt", {"dualprompt": {"blocks": [0]}}, "each block may have one prefix"),
        ("coda_prompt", {"coda_prompt": {"pool_size": 100}}, "must be from 3, .* to 16"),
        ("inflora", {"inflora": {"rank": 17}}, "above the encoder's width"),
        ("lora", {"lora": {"layers": []}}, "must name some projections"),
        ("lora+packnet", {}, "which lora freezes"),
        ("slca", {"freeze_encoder": True}, "no weights to train"),
    ],
)
def test_what_cannot_work_is_refused(method, options, message):
    with pytest.raises(UserError, match=message):
        run(method, **options)


@pytest.mark.parametrize(("name", "stay"), [("baseline", True), ("er", False)])
def test_the_mask_keeps_old_classes_from_weight_decay_unless_they_are_replayed(name, stay):
    class Rows(Strategy):
        def configure(self, setting):
            self.seen = []

        def on_task_end(self, sample):
            self.seen.append(self.learner.get_classifier().weight.detach().clone())

    method = make_method(name, active_classes="current", weight_decay=0.01, max_steps=5)
    method.use_strategies([*method.strategies, rows := Rows()])
    tiny("incremental_sl").apply(method)
    first, second = rows.seen
    assert torch.equal(first[:2], second[:2]) == stay and not torch.equal(first[2:], second[2:])
