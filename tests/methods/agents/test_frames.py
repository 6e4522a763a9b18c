"""The buffer that holds each frame once, against the plain one."""

import pytest
import torch

from sequoia_like import Observations, Rewards, SequoiaWarning
from sequoia_like.core.batch import tensors_of
from sequoia_like.core.state import pack, unpack
from sequoia_like.methods import ReplayBuffer
from sequoia_like.methods.data import frames
from sequoia_like.methods.data.rows import Rows
from sequoia_like.runs.checkpoints import Checkpoints

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(frames, "CHUNK", 16)


def steps(count, lanes=2):
    film = torch.randint(256, (lanes, count + 4, 5, 6)) / 255
    for t in range(count):
        x, after = ({"view": film[:, s : s + 4], "speed": torch.rand(lanes, 1)} for s in (t, t + 1))
        yield Rows(Observations(x), Rewards(torch.rand(lanes), next_x=after))


def buffer(policy, capacity=100, is_plain=False):
    arguments = capacity, torch.Generator().manual_seed(0), policy
    return ReplayBuffer(*arguments) if is_plain else frames.FrameBuffer((5, 6), *arguments)


def assert_same(first, second):
    assert all(map(torch.equal, tensors_of(first.rows), tensors_of(second.rows)))


@pytest.mark.parametrize(("policy", "most_frames"), [("latest", 1.3), ("reservoir", 10)])
def test_it_gives_what_a_plain_buffer_gives(policy, most_frames):
    own, plain = buffer(policy), buffer(policy, is_plain=True)
    for number, rows in enumerate(steps(900)):
        if number == 400:
            state, generator, own = pack(own.state_dict()), own._generator, buffer(policy)
            own.load_state_dict(unpack(state))
            own._generator = generator
        own.add(rows), plain.add(rows)
    assert_same(own, plain)
    assert torch.equal(*(each.draw(7).rewards.next_x["view"] for each in (own, plain)))
    assert len(own._frames._by_number) <= most_frames * 100


def test_it_becomes_plain_for_other_images_and_old_checkpoints():
    own, plain = buffer("latest"), buffer("latest", is_plain=True)
    *usual, last = steps(5)
    for rows in usual:
        own.add(rows), plain.add(rows)
    (loaded := buffer("latest")).load_state_dict(plain.state_dict())
    for each in (own, plain, loaded):
        each.add(last.map(lambda tensor: tensor / 7))
    assert_same(own, plain), assert_same(loaded, plain)


def test_checkpoints_share_the_frames(tmp_path):
    own, files, written = buffer("latest", 200), Checkpoints(tmp_path), set()
    for number, rows in enumerate(steps(400), 1):
        own.add(rows)
        if number % 10 == 0:
            files.save(pack({"buffer": own.state_dict()}), [0] * (number == 10))
            parts = list(tmp_path.glob("checkpoint_parts/*"))
            written |= {(part.name, part.stat().st_mtime_ns) for part in parts}
    # Each of the 50 chunks is written whole and, on its way out, in halves.
    assert len(written) < 100 and len(parts) < 20
    (loaded := buffer("latest", 200)).load_state_dict(files.load_latest(CPU, True)["buffer"])
    assert_same(loaded, own)
    loaded.load_state_dict(files.load_kept(0, CPU)["buffer"])
    assert len(loaded.rows.rewards.y) == 20
    newest = files.load_latest(CPU, True)["parts"][-1]
    (tmp_path / f"checkpoint_parts/{newest}.pt").write_bytes(b"cut")
    with pytest.warns(SequoiaWarning, match="damaged"):
        assert files.load_latest(CPU, True)["buffer"]["_seen"] == 780
