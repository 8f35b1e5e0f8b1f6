"""`eval --split` and `--review`: the labels that a model disagrees with."""

import csv
from pathlib import Path

import pytest
from helpers import refuse, succeed
from scenes import A, B, C, scored

from yolojax.metrics.label_issues import (
    CONFUSED,
    MISPLACED,
    MISSING,
    UNSEEN,
    WRONG_CLASS,
    LabelIssues,
)

pytest_plugins = ["browser"]

EVAL = ("eval", "--cfg", "net.cfg", "--data", "obj.data", "--weights", "fixed.weights")


@pytest.mark.parametrize("score", [0.95, 0.3])
def test_each_kind_of_fault_is_found_whatever_the_scale_of_the_scores(score):
    suspects, seen = LabelIssues(2), [(0, A, score), (1, B, score)]
    faulty = [
        [(0, A)],
        [(0, A), (0, B)],
        [(0, A), (1, (0.58, 0.56, 0.2, 0.2))],
        [(0, A), (1, B), (1, C)],
    ]
    for number, truths in enumerate(faulty + [[(0, A), (1, B)]] * 40):
        suspects.observe(scored(number, truths, [*seen, (0, (0.8, 0.2, 0.1, 0.1), score / 10)]))
    assert sorted(suspects.ranked()[["image", "reason", "truth"]].tolist()) == [
        (0, MISSING, -1),
        (1, WRONG_CLASS, 1),
        (2, MISPLACED, 1),
        (3, UNSEEN, 2),
    ]


def test_a_wrong_class_that_was_learned_by_heart_shows_in_the_models_wavering():
    suspects = LabelIssues(2)
    for number in range(50):
        other = 0.3 if number == 7 else 0.021
        suspects.observe(scored(number, [(0, A)], [(0, A, 0.7), (1, A, other)]))
    assert suspects.ranked()[["image", "reason", "detected"]].tolist() == [(7, CONFUSED, 1)]


def test_sure_detections_of_a_class_that_nobody_has_labelled_are_listed():
    suspects = LabelIssues(2)
    for number in range(100):
        suspects.observe(scored(number, [], [(1, B, 1.0), (1, C, 0.05)]))
    assert suspects.ranked()[["image", "reason"]].tolist() == [(n, MISSING) for n in range(100)]


def test_the_list_gives_file_and_row_and_the_report_has_it_too(fixed):
    cells = [
        f"1 {x / 8 + 1 / 16} {y / 8 + 1 / 16} .09375 .09375" for x in range(8) for y in range(8)
    ]
    Path("obj.names").write_text("a\n=b\nc")
    Path("test.txt").write_text("obj/train_0000.png\nobj/train_0001.png")
    Path("obj/train_0000.txt").write_text("\n".join(cells[1:]))
    Path("obj/train_0001.txt").write_text(
        "\n".join(["", *cells[:4], "2" + cells[4][1:], *cells[5:]])
    )

    succeed(*EVAL, "--split", "test", "--review", "list.csv", "--report", "report.html")

    with Path("list.csv").open(newline="") as file:
        rows = {row["reason"]: row for row in csv.DictReader(file)}
    wrong, missing = rows.pop("wrong class"), rows.pop("missing label")
    assert not rows
    assert (Path(wrong["file"]).name, wrong["row"]) == ("train_0001.txt", "6")
    assert (wrong["labelled"], wrong["detected"]) == ("c", "'=b")
    assert (Path(missing["file"]).name, missing["row"]) == ("train_0000.txt", "")
    assert [float(missing[key]) for key in "xywh"] == pytest.approx(
        [1 / 16] * 2 + [3 / 32] * 2, abs=1e-4
    )
    page = Path("report.html").read_text("utf-8")
    assert "Wrong class, row 6" in page and "Missing label" in page


def test_a_split_must_be_there(fixed):
    assert "24 images" in succeed(*EVAL, "--split", "train").err
    assert "add test = test.txt" in refuse(*EVAL, "--split", "test")
    assert "name them with --data" in refuse(
        "eval", "--cfg", "net.cfg", "--weights", "fixed.weights"
    )


def test_the_page_shows_each_classs_suspects_with_their_files(fixed, tab):
    for path in Path("obj").glob("valid_*.txt"):
        cells = (
            f"1 {x / 8 + 1 / 16} {y / 8 + 1 / 16} .09375 .09375\n"
            for x in range(8)
            for y in range(6)
        )
        path.write_text("".join(cells) + "2 .5 .9 .5 .1\n" * (path.stem == "valid_0000"))
    Path("obj/valid_0001.txt").write_text("0 .0625 .0625 .09375 .09375")
    succeed(*EVAL, "--report", "report.html")
    tab.goto(Path("report.html").resolve().as_uri())
    header, summary = (tab.locator(each).bounding_box() for each in ("header", "header + .note"))
    assert header["y"] + header["height"] <= summary["y"]
    assert "Misses at 0.25" in tab.inner_text(".figures >> nth=0")
    tab.select_option("#class", "0")
    card = tab.locator("#suspects figure:visible").inner_text()
    assert "valid_0001.txt" in card and "0.0625 0.0625 0.0938 0.0938" in card
    tab.select_option("#class", "2")
    assert tab.is_visible("#no-suspects")

    tab.set_viewport_size({"width": 390, "height": 800})
    picture = tab.locator("#gallery figure svg").first
    before = picture.bounding_box()["width"]
    picture.click()
    assert picture.bounding_box()["width"] > 2 * before


def test_a_sure_gap_comes_before_labels_that_are_faintly_doubted():
    suspects = LabelIssues(2)
    for number in range(40):
        faint = [(1, C, 0.07), (0, C, 0.03)] * (number < 5)
        suspects.observe(scored(number, [(0, A), (0, C)], [(0, A, 0.9), *(faint or [(0, C, 0.8)])]))
    suspects.observe(scored(40, [], [(0, B, 0.9)]))
    first, *others = suspects.ranked()
    assert (first["image"], first["reason"]) == (40, MISSING)
    assert all(each["suspicion"] < 0.4 for each in others)
