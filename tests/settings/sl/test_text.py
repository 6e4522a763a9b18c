"""Reading text, and items that are dicts."""

import csv
import json
import unicodedata

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import Dataset

from sequoia_like import Config, Method, UserError, rows_of_texts, texts_of
from sequoia_like.methods import make_method
from sequoia_like.settings import IncrementalSLSetting

TEXTS = ['she said "no", twice', "two\nlines; a\ttab", "café über 你好 🙂", "NaN", "1,5", "=1+1"]
ROWS = [
    {"id": 4 * number + kind, "text": f"{text} {kind}", "label": "abcd"[kind]}
    for number, text in enumerate(TEXTS)
    for kind in range(4)
]
PAIRS = sorted((row["text"], row["label"]) for row in ROWS)
COLUMNS = {"text_column": "text", "target": "label"}


def setting_of(dataset, **options):
    return IncrementalSLSetting(dataset=dataset, **{"nb_tasks": 2, "val_fraction": 0} | options)


def given(setting):
    """All training and test inputs as a method gets them, and the training labels."""
    source = setting.make_source(Config())
    train = [source.train_stream(fit).all_samples() for fit in range(source.nb_tasks)]
    return [seen.x for seen, _ in train], [source.labels[y] for _, own in train for y in own.y]


def training_pairs(dataset, **options):
    inputs, labels = given(setting_of(dataset, **options))
    return sorted(zip(texts_of(torch.cat(inputs)), labels, strict=True))


def write_table(path, delimiter=",", rows=ROWS, **options):
    with path.open("w", newline="", **{"encoding": "utf-8"} | options) as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def write_lines(path, rows=ROWS, end="\n", **options):
    path.write_bytes("".join(json.dumps(row) + end for row in rows).encode(**options))


WRITERS = {
    "a.csv": write_table,
    "b.csv": lambda path: write_table(path, ";", encoding="utf-8-sig"),
    "c.tsv": lambda path: write_table(path, "\t", encoding="utf-16"),
    "d.csv": lambda path: write_table(
        path, rows=[r | {"text": unicodedata.normalize("NFD", r["text"])} for r in ROWS]
    ),
    "e.jsonl": write_lines,
    "f.jsonl": lambda path: write_lines(path, end="\r\n\r\n", encoding="utf-8-sig"),
    "g.json": lambda path: path.write_text(json.dumps(ROWS, indent=1)),
    "h.jsonl": lambda path: write_lines(path, [row | {"more": {"a": [1]}} for row in ROWS]),
    "i.parquet": lambda path: pd.DataFrame(ROWS).assign(more=[[1]] * 24).to_parquet(path),
    "j.csv": lambda path: pd.DataFrame(ROWS).to_csv(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_kind_of_file_gives_the_texts_as_typed(tmp_path, name):
    for part in ("train", "test"):
        WRITERS[name](tmp_path / f"{part}{name[1:]}")
    assert training_pairs(tmp_path, **COLUMNS) == PAIRS


class Items(Dataset):
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


def test_lists_and_datasets_give_the_same():
    texts, labels = map(list, zip(*PAIRS, strict=True))
    assert training_pairs((texts, labels, pd.Series(texts), labels)) == PAIRS
    assert training_pairs((Items(PAIRS), Items(PAIRS))) == PAIRS
    assert training_pairs((ROWS, Items(ROWS)), text_column="text") == PAIRS
    assert training_pairs((ROWS, ROWS), ignore_columns=["id"]) == PAIRS
    assert training_pairs(ROWS, **COLUMNS) == training_pairs(
        ([row["text"] for row in ROWS], [row["label"] for row in ROWS])
    )


@pytest.mark.slow
def test_hugging_face_datasets_of_text_and_of_images():
    import datasets

    own = datasets.Dataset.from_list(ROWS)
    for both in ((own, own), datasets.DatasetDict(train=own, validation=own)):
        assert training_pairs(both, text_column="text") == PAIRS
    assert training_pairs(own, text_column="text") == training_pairs(ROWS, text_column="text")

    images = [Image.new("L", (4, 4), 50 * (number % 4)) for number in range(20)]
    own = datasets.Dataset.from_dict({"img": images, "label": [0, 1, 2, 3] * 5})
    inputs, labels = given(setting_of(own))
    assert (255 * torch.cat(inputs)).mean((1, 2, 3)).round().tolist() == [50 * y for y in labels]


def test_json_lines_without_text_are_a_table_like_any_other(tmp_path):
    rows = [{"size": 1.5 * n, "kind": "xy"[n % 2], "label": n % 4} for n in range(20)]
    write_lines(tmp_path / "a.jsonl", rows), write_table(tmp_path / "a.csv", rows=rows)
    (x, y), (same_x, same_y) = (
        given(setting_of(tmp_path / name, target="label")) for name in ("a.jsonl", "a.csv")
    )
    assert torch.equal(torch.cat(x), torch.cat(same_x)) and y == same_y


def test_each_domain_of_text_is_a_task():
    other = [row | {"text": row["text"].upper()} for row in ROWS]
    setting = IncrementalSLSetting(
        domains=[(ROWS, ROWS), (other, other)], val_fraction=0, **COLUMNS
    )
    read = [sorted(texts_of(x)) for x in given(setting)[0]]
    assert read == [sorted(row["text"] for row in rows) for rows in (ROWS, other)]


class ByLastWord(Method):
    def fit(self, train_env, valid_env):
        pass

    def get_actions(self, observations, action_space):
        return np.array([int(t[-1]) if t[-1] in "0123" else 0 for t in texts_of(observations.x)])


def test_a_method_reads_the_texts_and_the_results_count_those_that_were_cut():
    results = setting_of((ROWS, ROWS), **COLUMNS).apply(ByLastWord())
    assert results.objective == 1 and "were cut" not in results.summary()
    results = setting_of((ROWS, ROWS), max_text_bytes=20, **COLUMNS).apply(ByLastWord())
    # The first text has 22 bytes, and the third has 25 in 16 characters.
    assert results.statistics["texts_over_max_text_bytes"] == 16
    assert "16 of 48 texts were cut at max_text_bytes." in results.summary()


def test_a_character_is_not_cut_in_two():
    assert texts_of(rows_of_texts(["a你好", "", "b"], 5)) == ["a你", "", "b"]
    assert texts_of(rows_of_texts(["a你好", "b"])) == ["a你好", "b"]


def test_items_of_several_arrays_arrive_as_a_dict_with_tokens_padded():
    items = [
        {"input_ids": [7 + y] * (y + 1), "attention_mask": [1] * (y + 1), "w": y / 2, "labels": y}
        for y in (0, 1, 2, 3)
    ]
    [_, second], _ = given(setting_of((items, items)))
    assert second["input_ids"].dtype == torch.long and {
        k: v.tolist() for k, v in second.items()
    } == {
        "input_ids": [[9, 9, 9, 0], [10] * 4],
        "attention_mask": [[1, 1, 1, 0], [1] * 4],
        "w": [[1.0], [1.5]],
    }
    pairs = Items([({"a": np.eye(4)[y], "b": y}, y) for y in (0, 1, 2, 3) * 8])
    assert (
        setting_of(pairs).apply(make_method("er+ewc", learning_rate=0.01, max_epochs=40)).objective
        == 1
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\nhi,a\n ,b\n", "row 3, column 'text'.* is missing"),
        ("a.tsv", 'text\tlabel\nhi\ta\n"so\tb\nno\ta\nend"\tb\n', "row 3.* holds whole rows"),
        ("a.tsv", 'label\ttext\na\thi\nb\t"so\na\tno\nb\tend"\n', "row 3.* holds whole rows"),
        ("a.jsonl", '{"text": "a", "label": 1}\n\n{"text": "b", "la', "Line 3 .* is not JSON"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"label": 2}', "row 2, column 'text'.* missing"),
        ("a.jsonl", '{"text": ["a"], "label": 1}', "row 1, column 'text' holds several"),
        ("a.jsonl", '"a"', "Row 1 .* is no object"),
        ("a.jsonl", "\n", "is empty"),
        ("a.csv", "Text,label\nhi,a\n", "no column 'text'. Did you mean 'Text'"),
    ],
)
def test_a_faulty_file_is_refused_with_the_place(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        setting_of(tmp_path / name, **COLUMNS).view()


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (ROWS, {}, "'text' is no array of numbers. Name a text with text_column"),
        (ROWS, {"text_column": "id"}, "has 0 in row 0, where a text should be"),
        (ROWS, {"text_column": "label"}, "two roles"),
        ([*ROWS, {"text": "a"}], COLUMNS, "Item 24 of the dataset has no 'label'"),
        ([{"a": 1, "b": 2}], {}, "Name the key to predict with target"),
        ({"test": ROWS}, {}, "none named train"),
        (ROWS, COLUMNS | {"shift": "permute"}, "shift permute does not apply to text"),
        (ROWS, COLUMNS | {"transforms": ["flatten"]}, "transforms does not apply to text"),
        (ROWS, COLUMNS | {"image_size": [8]}, "image_size has no effect"),
        ("digits", {"text_column": "text"}, "text_column has no effect"),
        ("digits", {"max_text_bytes": 64}, "max_text_bytes has no effect"),
    ],
)
def test_what_makes_no_sense_is_refused(dataset, options, message):
    with pytest.raises(UserError, match=message):
        setting_of(dataset, **options).view()


@pytest.mark.parametrize("method", ["baseline", "ncm"])
def test_an_encoder_of_numbers_is_not_given_text(method):
    with pytest.raises(UserError, match=r"cannot read text. Set encoder"):
        setting_of(ROWS, **COLUMNS).apply(make_method(method))
