import csv

import pandas as pd
import pytest

import webnn_lab as wl

NAMES = pd.Index(["bert", "gpt"])


def through_json(frame, folder):
    table = wl.load_results(wl.save_results(frame, folder / "t.json"))
    return [list(table.columns), *table.astype(str).to_numpy().tolist()]


def through_csv(frame, folder):
    with wl.save_csv(frame, folder / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("through", [through_json, through_csv])
@pytest.mark.parametrize(
    ("frame", "lines"),
    [
        (pd.DataFrame({"a": [1, 2]}, NAMES), ["index a", "bert 1", "gpt 2"]),
        (pd.DataFrame({"a": [1, 2]}, [7, 3]), ["a", "1", "2"]),
        (pd.DataFrame({"index": [1, 2]}, NAMES), ["index.1 index", "bert 1", "gpt 2"]),
        (pd.DataFrame({"a": [1, 2]}, NAMES.rename("a")), ["a.1 a", "bert 1", "gpt 2"]),
        (pd.DataFrame({"a": NAMES}).set_index("a", drop=False), ["a", "bert", "gpt"]),
        (pd.concat({name: pd.DataFrame({"a": [1]}) for name in NAMES}), ["index a", "bert 1", "gpt 1"]),
        (pd.DataFrame([[1, "x", 2.5]], columns=["a", "a", "a.1"]), ["a a a.1", "1 x 2.5"]),
        (pd.DataFrame([[1, 2]], ["bert"], [0, "0"]), ["index 0 0", "bert 1 2"]),
    ],
)
def test_no_label_and_no_column_is_lost(through, frame, lines, tmp_path):
    assert through(frame, tmp_path) == [line.split() for line in lines]


def test_columns_of_one_name_keep_their_types(tmp_path):
    frame = pd.concat([pd.DataFrame({"a": [1]}), pd.DataFrame({"a": [True]}), pd.DataFrame({"a": [0.5]})], axis=1)
    pd.testing.assert_frame_equal(wl.load_results(wl.save_results(frame, tmp_path / "t.json")), frame)


def test_dates_as_an_index_are_kept(tmp_path):
    days = pd.date_range("2026-01-01", periods=2)
    assert list(wl.load_results(wl.save_results(pd.DataFrame({"a": 1}, days), tmp_path / "t.json"))["index"]) == [*days]


@pytest.mark.parametrize("index", [[7, 3], [0, 1], pd.MultiIndex.from_tuples([(1, 0), (1, 5)])])
def test_integers_without_a_name_come_back_as_the_index(index, tmp_path):
    frame = pd.DataFrame({"a": [1, 2]}, index)
    pd.testing.assert_frame_equal(wl.load_results(wl.save_results(frame, tmp_path / "t.json")), frame)
