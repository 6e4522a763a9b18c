"""A trained model on raw inputs."""

import csv
import json
import shutil
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from torch import nn

from sequoia_like import Config, UserError, load_method, load_model, texts_of
from sequoia_like.main import main
from sequoia_like.methods import make_method
from sequoia_like.settings import IncrementalSLSetting
from sequoia_like.settings.sl.readers import table_chunks
from tests.support.data import blobs, images, lines, tiny
from tests.support.own_files import run, write_flowers, write_pictures

FOUR = ["red", "green", "blue", "=white"]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    data = write_pictures(root / "data", FOUR)
    options = {"normalize": "cifar10", "image_size": 4, "keep_checkpoints": "tasks"}
    results = run(root / "run", data, transforms=["flatten"], **options)
    shutil.rmtree(data / "train")
    return root / "run", sorted((data / "test").glob("*/*.png")), results


@pytest.fixture(scope="module")
def flowers(tmp_path_factory):
    root = tmp_path_factory.mktemp("flowers")
    data = write_flowers(root / "data", [0, 1, 2, 3])
    return root / "run", data / "test.csv", run(root / "run", data, target="kind")


def test_the_test_files_get_the_runs_own_score_in_any_form(pictures):
    directory, files, results = pictures
    model, truth = load_model(directory), [file.parent.name for file in files]
    predicted, shares = model.predict(files), model.predict_proba(files)
    assert 0.3 < (predicted == truth).mean() == pytest.approx(results.pooled_last) != 1
    assert np.array(model.labels)[shares.argmax(1)].tolist() == predicted.tolist()
    np.testing.assert_allclose(shares.sum(1), 1, 1e-5)

    opened = [Image.open(file) for file in files]
    array = np.stack(opened)
    for same in (files[0].parents[1], opened, list(map(str, files))):
        np.testing.assert_array_equal(model.predict_proba(same), shares)
    # Torch and Pillow round differently when they resize.
    for near in (array, array / 255, array.transpose(0, 3, 1, 2), array.astype(int), list(array)):
        np.testing.assert_allclose(model.predict_proba(near), shares, atol=0.03)
    for one in (files[0], opened[0], array[0], opened[0].resize((30, 20))):
        np.testing.assert_allclose(model.predict_proba(one), shares[:1], atol=0.03)
    assert len(model.predict(opened[0].convert("L"))) == 1


def test_an_earlier_model_gives_its_row_of_the_matrix(pictures, flowers):
    directory, files, results = pictures
    for row, scores in enumerate(results.transfer_matrix):
        hits = load_model(directory, after_task=row).predict(files) == [
            f.parent.name for f in files
        ]
        assert hits.reshape(2, -1).mean(1).tolist() == pytest.approx(scores)
    with pytest.raises(UserError, match="keep_checkpoints tasks"):
        load_model(flowers[0], after_task=0)


def test_a_table_gets_the_runs_own_score_in_any_form(flowers, tmp_path, monkeypatch):
    directory, file, results = flowers
    model, frame = load_model(directory), pd.read_csv(file)
    shares = model.predict_proba(file)
    assert 0.3 < (model.predict(file) == frame.kind).mean() == pytest.approx(results.pooled_last)

    other = frame.drop(columns="kind").assign(note='a "b",\nç')[["note", "time", "soil", "size"]]
    other.to_csv(tmp_path / "a.csv", sep=";", decimal=",", encoding="utf-16")
    other.to_csv(tmp_path / "b.tsv", sep="\t", encoding="cp1252", lineterminator="\r\n")
    other.to_json(tmp_path / "c.jsonl", orient="records", lines=True)
    other.to_json(tmp_path / "d.json", orient="records", indent=1)
    other.to_parquet(tmp_path / "e.parquet")
    monkeypatch.setattr(table_chunks, "ROWS_AT_ONCE", 7)
    monkeypatch.setattr(table_chunks, "_BYTES_FOR_ENCODING", 100)
    for same in (other, other.to_dict("records"), *tmp_path.iterdir()):
        np.testing.assert_allclose(model.predict_proba(same), shares, atol=1e-6)


def test_the_command_writes_a_row_for_each_sample(pictures, flowers, tmp_path, monkeypatch):
    def written(*arguments):
        assert main(["predict", *map(str, arguments), "--output", f"{tmp_path}/out.csv"]) == 0
        with (tmp_path / "out.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    directory, files, _ = pictures
    rows, model = written(directory, files[0].parents[1]), load_model(directory)
    assert [Path(row["file"]) for row in rows] == files
    # A spreadsheet would take the class =white for a formula.
    expected = [label.replace("=", "'=") for label in model.predict(files)]
    assert [row["prediction"] for row in rows] == expected and "'=white" in expected

    monkeypatch.setattr(table_chunks, "ROWS_AT_ONCE", 7)
    rows = written(flowers[0], flowers[1], "--probabilities")
    assert [int(row["row"]) for row in rows] == list(range(2, 82))
    shares = [float(row["probability of kind 3"]) for row in rows]
    assert shares == pytest.approx(load_model(flowers[0]).predict_proba(flowers[1])[:, 3])


def test_a_fault_in_a_late_row_is_named_and_leaves_no_file(flowers, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(table_chunks, "ROWS_AT_ONCE", 7)
    (tmp_path / "new.csv").write_text(f"{flowers[1].read_text()}\n101,cley,1700000000,\n")
    command = f"predict {flowers[0]} {tmp_path}/new.csv --output {tmp_path}/out.csv".split()
    assert main(command) == 2 and [path.name for path in tmp_path.iterdir()] == ["new.csv"]
    error = capsys.readouterr().err
    assert "row 83, column 'soil': 'cley' is a category" in error and "mean 'clay'?" in error
    with pytest.warns(match="no input for new categories"):
        load_model(flowers[0]).predict(tmp_path / "new.csv", unknown_categories="ignore")


def test_what_does_not_fit_is_named(pictures, flowers):
    frame, pixels = pd.read_csv(flowers[1]), np.zeros((2, 3, 4, 4))
    for directory, inputs, message in (
        (flowers[0], frame.rename(columns={"size": "Size"}), "no column 'size'. Did you mean"),
        (flowers[0], frame.assign(size=np.nan), "row 1, column 'size'.* is missing"),
        (flowers[0], frame[:0], "nothing to predict for"),
        (flowers[0], np.zeros((2, 5)), "a table with named columns"),
        (flowers[0], pictures[1], "trained on a table"),
        (pictures[0], frame, "not trained on a table"),
        (pictures[0], np.zeros((2, 2, 4, 5)), r"shape \(3, 4, 4\), but these have shape \(2, 4, 5"),
        (pictures[0], pixels + 200, "floats go from 200 to 200"),
        (pictures[0], pixels * np.nan, "NaN or infinite value in row 0"),
        (pictures[0], "nowhere.png", "no file or folder nowhere.png"),
        (pictures[0], [pictures[1][0], flowers[1]], "Cannot read the image .*test.csv"),
    ):
        with pytest.raises(UserError, match=message):
            load_model(directory).predict(inputs)
    with pytest.warns(match="'time' lie over 100 standard deviations"):
        load_model(flowers[0]).predict(frame.assign(time=1000 * frame.time))
    with pytest.raises(UserError, match="task has no effect"):
        load_model(flowers[0]).predict(frame, task=0)


@pytest.mark.parametrize("method", ["baseline", "slda"])
@pytest.mark.parametrize("shift", ["classes", "permute"])
def test_with_its_task_a_sample_gets_that_tasks_score(tmp_path, method, shift):
    x, y = (data := images())[2:]
    results = run(tmp_path, data, method, "task_incremental_sl", shift=shift)
    model = load_model(tmp_path)
    for task, about in enumerate(results.tasks):
        own = np.isin(y, about["classes"])
        hits = model.predict(x[own], task=task) == y[own]
        assert hits.mean() == pytest.approx(results.transfer_matrix[-1, task])
    each = model.predict(x, task=y // 2)
    assert each.tolist() == [model.predict(x[n], task=y[n] // 2)[0] for n in range(len(y))]
    for task, message in ((None, "give task"), (2, "from 0 to 1"), ([0, 1], "2 entries")):
        with pytest.raises(UserError, match=message):
            model.predict(x, task=task)


def test_regression_answers_in_the_targets_units(tmp_path):
    *_, x, y = data = lines()
    results, model = run(tmp_path, data, "baseline"), load_model(tmp_path)
    errors = model.predict(x) - y
    assert np.mean(errors**2) == pytest.approx(results.transfer_matrix[-1, 0], rel=1e-3)
    assert model.labels is None
    with pytest.raises(UserError, match="this is regression"):
        model.predict_proba(x)


def test_classes_that_share_an_output_share_its_label(tmp_path):
    run(tmp_path, blobs("abcd"), "ncm", "domain_incremental_sl")
    assert load_model(tmp_path).labels == ["a/c", "b/d"]


class Letters(nn.Module):
    def forward(self, x):
        return x.new_tensor([[text.count(c) for c in "abcd"] for text in texts_of(x)]).float()


def test_texts_come_as_strings_or_in_a_table(tmp_path):
    items = [{"say": f"{letter}, {n}", "label": letter.upper()} for letter in "abcd" for n in "123"]
    IncrementalSLSetting(dataset=items, text_column="say", nb_tasks=2, val_fraction=0).apply(
        make_method("ncm", encoder=Letters), Config(output_dir=tmp_path / "run")
    )
    model = load_model(tmp_path / "run", method=make_method("ncm", encoder=Letters))
    (tmp_path / "a.csv").write_text('say\n"d, e"\nb\n')
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"say": text}) for text in "db"))
    for inputs in (["d", "b"], pd.Series(["d", "b"]), f"{tmp_path}/a.csv", tmp_path / "a.jsonl"):
        assert model.predict(inputs).tolist() == ["D", "B"]
    for inputs in ({"say": ["d", "b"]}, [{"say": "d"}, {"say": "b"}]):
        assert model.predict(inputs).tolist() == ["D", "B"]
    for one in ("c", "c c is in my.csv", {"say": "c"}):
        assert model.predict(one).tolist() == ["C"]


def test_applying_a_trained_or_loaded_method_says_that_it_starts_afresh(flowers):
    tiny("incremental_sl").apply(trained := make_method("ncm"))
    for method in (trained, load_method(flowers[0])):
        with pytest.warns(match="starts afresh.*extend_run"):
            tiny("incremental_sl").apply(method)


@pytest.mark.parametrize(
    ("channels", "shape", "count"),
    [
        *((3, (3, 20, 20), 1), (3, (20, 20, 3), 1), (3, (20, 20), 1), (3, (20, 20, 4), None)),
        *((1, (3, 20, 20), 3), (1, (20, 20, 3), 1), (1, (8, 8, 8), 8), (1, (50, 64), None)),
    ],
)
def test_one_image_is_told_from_several(tmp_path, channels, shape, count):
    run(tmp_path, images(channels=channels), "ncm")
    with pytest.raises(UserError, match="have shape") if count is None else nullcontext():
        assert len(load_model(tmp_path).predict(np.zeros(shape, np.uint8))) == count


def test_windows_of_a_signal_and_items_of_one_array_are_taken_as_in_training(tmp_path):
    x, y = np.arange(8.0).repeat(15).reshape(8, 5, 3) // 2, np.arange(8) // 2
    items = [{"window": window, "label": label} for window, label in zip(x, y, strict=True)]
    run(tmp_path, items, "ncm", val_fraction=0)
    for inputs in (x, items):
        assert load_model(tmp_path).predict(inputs).tolist() == y.tolist()


def test_images_may_come_as_bytes_open_files_or_several_arguments(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run("run", write_pictures(Path("a"), FOUR[:2], noise=10), "ncm", nb_tasks=1)
    model, files = load_model("run"), [Path("a/test/red/0.png"), Path("a/test/green/0.png")]
    assert model.predict(files[0].read_bytes()).tolist() == ["red"]
    assert model.predict(iter(files)).tolist() == ["red", "green"]
    with files[1].open("rb") as opened:
        assert model.predict([files[0].read_bytes(), opened]).tolist() == ["red", "green"]

    Path("broken.png").write_bytes(b"no picture")
    command = ["predict", "run", str(files[0]), "broken.png", str(files[1]), "--output", "o.csv"]
    assert main(command) == 2 and not Path("o.csv").exists()
    with warnings.catch_warnings(action="always"):
        assert main([*command, "--skip_broken_images"]) == 0
    assert "It is skipped" in capsys.readouterr().err
    written = pd.read_csv("o.csv")
    assert written.file.tolist() == list(map(str, files))
    assert written.prediction.tolist() == ["red", "green"]


def test_several_inputs_and_skipping_are_for_images_alone(flowers, pictures, tmp_path, capsys):
    def refusal(*arguments):
        assert main(["predict", *map(str, arguments), "--output", f"{tmp_path}/out.csv"]) == 2
        return capsys.readouterr().err

    (of_table, table, _), (of_pictures, files, _) = flowers, pictures
    assert "Give one folder, table or array" in refusal(of_table, table, table)
    assert "Give one folder, table or array" in refusal(of_pictures, files[0], files[0].parent)
    assert "no effect without image files" in refusal(of_table, table, "--skip_broken_images")


@pytest.mark.filterwarnings("always::sequoia_like.core.errors.SequoiaWarning")
def test_a_folder_may_have_stray_files_and_broken_images_but_not_only_those(
    pictures, tmp_path, capsys
):
    directory, files, _ = pictures
    (folder := tmp_path / "new").mkdir()
    for name in ("notes.txt", "broken.png"):
        (folder / name).write_text("no picture")
    output = tmp_path / "out.csv"
    command = [
        *map(str, ["predict", directory, folder, "--output", output, "--skip_broken_images"])
    ]
    assert main(command) == 2 and not output.exists()
    said = capsys.readouterr().err
    assert "Skipping 1 file other than images" in said and "nothing to predict for" in said
    shutil.copy(files[0], folder / "whole.png")
    assert main(command) == 0 and pd.read_csv(output).file.tolist() == [str(folder / "whole.png")]


def test_an_unreadable_image_without_a_name_is_told_by_its_place(pictures):
    directory, files, _ = pictures
    model = load_model(directory)
    for broken in (b"no picture", None):
        with pytest.raises(UserError, match="Cannot read the image 1:"):
            model.predict([files[0].read_bytes(), broken])
