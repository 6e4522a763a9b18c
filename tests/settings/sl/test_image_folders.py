import os
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from sequoia_like import Config, UserError
from sequoia_like.core.errors import SequoiaWarning
from sequoia_like.settings import SETTINGS
from tests.support.data import loaded
from tests.support.spies import spy_on


def tree(root, *folders):
    """The images of the nth folder have the shade n."""
    for shade, folder in enumerate(folders):
        (root / folder).mkdir(parents=True)
        for number in range(5):
            Image.new("L", (2, 2), shade).save(root / folder / f"{number}.png")
    return root


def found(part):
    """Each shade that is there, with its class and its task."""
    columns = [part.x[:, 0, 0, 0], part.y, *([] if part.tasks is None else [part.tasks])]
    return sorted(set(zip(*(column.tolist() for column in columns), strict=True)))


def copies(root, name, save):
    for label in "ab":
        (root / label).mkdir()
        for number in range(3):
            save(root / label / f"{number}{name}")
    return root


DOMAINS = ("art/cat", "art/dog", "photo/cat")


@pytest.mark.parametrize("form", ["{}/{}", "{}/images/{}", "{}/{}/images", "train/{}/{}"])
def test_domains_are_tasks_on_request_and_never_classes_by_mistake(tmp_path, form):
    tree(tmp_path, *(form.format(*place.split("/")) for place in DOMAINS))
    with pytest.raises(UserError, match=r"would be \['art', 'photo'\].*folder_layout"):
        loaded(tmp_path)
    expected = {
        "task/class": [(0, "cat", "art"), (1, "dog", "art"), (2, "cat", "photo")],
        "class/task": [(0, "art", "cat"), (1, "art", "dog"), (2, "photo", "cat")],
        "class": [(0, "art"), (1, "art"), (2, "photo")],
    }
    for layout, samples in expected.items():
        assert found(loaded(tmp_path, folder_layout=layout).test) == samples


def test_each_task_may_have_its_own_split(tmp_path):
    tree(tmp_path, "10/train/cat", "10/test/cat", "9/train/dog", "9/test/dog")
    data = loaded(tmp_path, folder_layout="task/class")
    assert found(data.train) == [(0, "cat", 10), (2, "dog", 9)]
    assert found(data.test) == [(1, "cat", 10), (3, "dog", 9)]
    with pytest.raises(UserError, match="in each of its folders"):
        loaded(tree(tmp_path, "8/cat"), folder_layout="task/class")


def test_a_layout_that_does_not_fit_is_refused(tmp_path):
    with pytest.raises(UserError, match="cat has no folders, but folder_layout is task/class"):
        loaded(tree(tmp_path, "cat", "dog"), folder_layout="task/class")
    for option in ({"folder_layout": "class"}, {"skip_broken_images": True}):
        with pytest.raises(UserError, match="has no effect"):
            loaded("digits", **option)


def test_subfolders_that_no_two_classes_share_are_read_with_a_warning(tmp_path):
    with pytest.warns(SequoiaWarning, match="which level holds the classes"):
        data = loaded(tree(tmp_path, "cat/felix", "cat/tom", "dog/rex"))
    assert found(data.train) == [(0, "cat"), (1, "cat"), (2, "dog")]


def test_tiny_imagenet(tmp_path):
    tree(tmp_path, "train/n01/images", "train/n02/images", "val/images", "test/images")
    (tmp_path / "train/n01/n01_boxes.txt").write_text("0.png\t0\t0\t1\t1\n")
    Image.new("RGB", (2, 2), (1, 1, 1)).save(tmp_path / "train/n02/images/5.JPEG", "PNG")
    assert found(loaded(tmp_path / "train").train) == [(0, "n01"), (1, "n02")]
    labels = ["n02", "n01", "n01", "n02", "n01"]
    lines = [f"{number}.png\t{label}\t0\t0\n" for number, label in enumerate(labels)]
    (tmp_path / "val/val_annotations.txt").write_text("".join(lines))
    with pytest.warns(SequoiaWarning, match="only train and val are used") as caught:
        test = loaded(tmp_path).test
    assert test.y.tolist() == labels and test.x.unique().tolist() == [2]
    assert test.x.shape[1] == 3 and not any("Skipping" in str(each.message) for each in caught)


def test_imagenet_with_a_sorted_val_and_a_flat_test(tmp_path):
    tree(tmp_path, "train/n01", "train/n02", "val/n01", "val/n02", "test")
    with pytest.warns(SequoiaWarning, match="only train and val are used"):
        assert found(loaded(tmp_path).test) == [(2, "n01"), (3, "n02")]


def kaggle(root, rows, inner=""):
    tree(root / inner, "train/n01", "train/n02")
    (root / inner / "val").mkdir()
    for shade in (7, 8):
        Image.new("L", (2, 2), shade).save(root / inner / f"val/val_{shade}.JPEG", "PNG")
    if rows is not None:
        (root / "LOC_val_solution.csv").write_text(f"ImageId,PredictionString\n{rows}")
    return root


@pytest.mark.parametrize(
    ("inner", "given"), [("", ""), ("ILSVRC/Data/CLS-LOC", ""), ("ILSVRC/Data/CLS-LOC",) * 2]
)
def test_imagenet_from_kaggle(tmp_path, inner, given):
    kaggle(tmp_path, "val_8,n01 1 2 3 4 n01 5 6 7 8 \nval_7,n02 1 2 3 4 \n", inner)
    assert found(loaded(tmp_path / given).test) == [(7, "n02"), (8, "n01")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (None, "put ImageNet's LOC_val_solution.csv in it"),
        ("", "lists no images"),
        ("val_7,n01\nval_9,n01\n", "Line 3 .* begins with 'val_9'"),
        ("val_7,n01\nval_8,\n", "Line 3 .* and then its class"),
        ("val_7,n01\nval_7,n02\n", "a second time"),
    ],
)
def test_a_faulty_list_of_labels(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        loaded(kaggle(tmp_path, rows))


def test_images_that_the_list_leaves_out_are_named(tmp_path):
    with pytest.warns(SequoiaWarning, match="does not list, such as .*val_8"):
        assert found(loaded(kaggle(tmp_path, "val_7,n01\n")).test) == [(7, "n01")]


def test_folder_names_have_one_type_in_training_and_at_test(tmp_path):
    data = loaded(tree(tmp_path, "train/01", "train/1", "test/1"))
    assert (found(data.train), found(data.test)) == ([(0, "01"), (1, "1")], [(2, "1")])


@pytest.mark.parametrize("link", ["train/bird", "train/cat/more", "test"])
def test_a_dangling_link_is_refused(tmp_path, link):
    (tree(tmp_path, "train/cat", "train/dog") / link).symlink_to("unmounted")
    with pytest.raises(UserError, match=f"{link} is a link that leads nowhere"):
        loaded(tmp_path)


def test_a_link_in_a_circle_is_refused(tmp_path):
    (tree(tmp_path, "cat", "dog") / "cat/again").symlink_to(".")
    with pytest.raises(UserError, match="a folder that it lies in"):
        loaded(tmp_path)


def test_what_systems_leave_in_folders_is_ignored(tmp_path):
    tree(tmp_path, "cat", "dog", "cat/@eaDir/0.png", "@eaDir", "$RECYCLE.BIN", "#recycle/cat")
    (tmp_path / "lost+found").mkdir()
    (tmp_path / "cat/0.png:Zone.Identifier").touch()
    assert found(loaded(tmp_path).train) == [(0, "cat"), (1, "dog")]


@pytest.mark.parametrize("options", [{}, {"memory_limit_gb": 1e-9, "num_workers": 1}])
def test_all_broken_images_are_named_and_can_be_skipped(tmp_path, options):
    def checksum(**more):
        setting = SETTINGS["incremental_sl"](dataset=tmp_path, **options, **more)
        return setting.make_source(Config()).checksum()

    clean = tree(tmp_path, "train/cat", "train/dog", "test/cat", "test/dog")
    expected = checksum()
    Image.effect_noise((50, 50), 90).convert("RGB").save(clean / "train/cat/cut.png")
    os.truncate(clean / "train/cat/cut.png", 500)
    (clean / "train/dog/gone.jpg").symlink_to("nowhere")
    (clean / "test/dog/page.jpg").write_text("<html>")
    with pytest.raises(UserError, match=r"(?s)cut\.png.*gone\.jpg.*page\.jpg.*skip_broken_images"):
        checksum()
    with pytest.warns(SequoiaWarning, match=r"(?s)3 broken.*cut\.png.*gone\.jpg.*page\.jpg"):
        assert checksum(skip_broken_images=True) == expected


def test_skipping_never_drops_a_whole_class(tmp_path):
    for path in tree(tmp_path, "cat", "dog", "eel").glob("eel/*"):
        path.write_bytes(b"")
    with pytest.raises(UserError, match=r"eel.*any other of its class"):
        loaded(tmp_path, skip_broken_images=True)


@pytest.mark.parametrize("suffix", [".jpg", ".mpo.jpg", ".png", ".webp", ".tiff"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_images_are_upright_and_whole(tmp_path, suffix, orientation, turns):
    stored, exif = np.zeros((16, 32), np.uint8), Image.Exif()
    stored[:8, :8], exif[0x0112] = 255, orientation
    image = Image.fromarray(stored)
    form = {"format": "MPO", "save_all": True, "append_images": [image]} if "mpo" in suffix else {}
    copies(tmp_path, suffix, lambda path: image.save(path, exif=exif, **form))
    assert np.array_equal(loaded(tmp_path).train.x[0, 0] > 128, np.rot90(stored, turns) > 128)


@pytest.mark.parametrize(
    ("suffix", "bits", "options"),
    [
        (".png", 10, {}),
        (".png", 16, {"memory_limit_gb": 1e-9, "num_workers": 0}),
        (".tiff", 12, {}),
        (".pgm", 14, {}),
    ],
)
def test_all_grey_levels_reach_the_method_scaled_by_the_depth_in_use(
    tmp_path, suffix, bits, options
):
    stored = (2**bits - 1 - np.arange(600)).astype(np.uint16).reshape(20, 30)
    # Pillow 10 writes a 16-bit PGM only from 32-bit integers.
    image = Image.fromarray(stored.astype(np.int32) if suffix == ".pgm" else stored)
    copies(tmp_path, suffix, image.save)
    seen = spy_on(SETTINGS["incremental_sl"](dataset=tmp_path, **options)).fits[0].observations.x
    np.testing.assert_allclose(seen[0, 0], stored / (2**bits - 1), rtol=1e-6)


def deep_png(values, colour_type):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBB3x", values.shape[1], values.shape[0], 16, colour_type)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (b"IHDR" + header, b"IDAT" + rows, b"IEND")))


@pytest.mark.parametrize("form", ["png", "png with alpha", "<", ">", "zlib"])
def test_colour_keeps_its_sixteen_bits(tmp_path, form):
    stored = np.random.default_rng(0).integers(1024, size=(4, 6, 3), dtype=np.uint16)
    if form.startswith("png"):
        opaque = np.dstack([stored, np.full((4, 6), 65535)])
        content = deep_png(stored, 2) if form == "png" else deep_png(opaque, 6)
        copies(tmp_path, ".png", lambda path: path.write_bytes(content))
    else:
        # continuum brings it along.
        import tifffile

        how = {"compression": form} if form == "zlib" else {"byteorder": form}
        copies(tmp_path, ".tif", lambda p: tifffile.imwrite(p, stored, photometric="rgb", **how))
    data = loaded(tmp_path)
    assert np.array_equal(data.train.x[0], stored.transpose(2, 0, 1)) and data.pixel_max == 1023


@pytest.mark.parametrize(
    ("suffix", "content"),
    [(".png", deep_png(np.ones((2, 2, 2)), 4)), (".ppm", b"P6 1 1 65535\n" + bytes(6))],
)
def test_depth_that_pillow_drops_is_reported(tmp_path, suffix, content):
    with pytest.warns(SequoiaWarning, match="only 8 bits"):
        data = loaded(copies(tmp_path, suffix, lambda path: path.write_bytes(content)))
    assert data.train.x.dtype == torch.uint8


def test_pages_that_are_left_out_are_reported(tmp_path):
    first, second = Image.new("L", (2, 2), 7), Image.new("L", (2, 2), 9)
    copies(tmp_path, ".tif", lambda path: first.save(path, save_all=True, append_images=[second]))
    with pytest.warns(SequoiaWarning, match="only the first is read"):
        assert loaded(tmp_path).train.x.unique().tolist() == [7]


def test_loose_images_are_told_to_go_into_a_folder_of_their_class(tmp_path):
    with pytest.raises(UserError, match=r"and no folders of images\.$"):
        loaded(tmp_path)
    with pytest.raises(UserError, match="Put its images into a folder that is named after"):
        loaded(tree(tmp_path, "cat") / "cat")
