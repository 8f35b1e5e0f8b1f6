"""The review page in a browser, and what its server refuses."""

import contextlib
import http.client
import json
import threading
import urllib.parse
from pathlib import Path

import numpy as np
import pytest
from helpers import TRAIN, launch, succeed, training_set

from yolojax.formats.label_records import LabelRecord, read_records, write_records
from yolojax.reviewing.editing import Editor
from yolojax.reviewing.queue import Entry, Suggestion
from yolojax.reviewing.server import ReviewServer

pytest_plugins = ["browser"]

NAMES, BOX, OTHER = (
    ["circle", "<b>square</b>", "triangle"],
    (0, 0.5, 0.5, 0.4, 0.4),
    (2, 0.2, 0.2, 0.2, 0.2),
)
LABELS = Path("obj/train_0000.txt")


def rows_of(path=LABELS):
    return np.array(path.read_text().split(), float).reshape(-1, 5).round(2).tolist()


@pytest.fixture
def server(project):
    LABELS.write_text("0 0.5 0.5 0.4 0.4\n")
    suggestions = [Suggestion("a wrong class", (1, *BOX[1:]), BOX), Suggestion("a gap", OTHER)]
    entries = [
        Entry("obj/train_0000.png", ["Look."], suggestions, 1),
        Entry("obj/train_0001.png", [], [], 0),
    ]
    with ReviewServer(0, Editor(entries, NAMES), exif=True) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def settle(tab):
    tab.evaluate("pending")


def visit(tab, url):
    tab.goto(url)
    settle(tab)


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)
    settle(tab)


def drag(tab, start, end):
    stage = tab.locator("#stage").bounding_box()
    for (x, y), button in ((start, tab.mouse.down), (end, tab.mouse.up)):
        tab.mouse.move(stage["x"] + x * stage["width"], stage["y"] + y * stage["height"])
        button()
    settle(tab)


def test_suggestions_are_accepted_rejected_and_undone(server, tab):
    visit(tab, server.url)
    assert "<b>square</b>?" in tab.inner_text("#boxes")
    press(tab, "a", "x")
    assert rows_of() == [[1, *BOX[1:]]]
    press(tab, "Enter")
    assert tab.inner_text("#left") == "1 of 2 images left"
    press(tab, "u", "u", "a")
    assert rows_of() == [[1, *BOX[1:]], [*OTHER]]
    press(tab, "u", "u")
    assert (rows_of(), tab.inner_text("#left")) == ([[*BOX]], "2 of 2 images left")
    assert [path.read_text() for path in Path("obj").glob("*.bak*")] == ["0 0.5 0.5 0.4 0.4\n"]


def test_a_box_is_moved_resized_and_removed_at_any_zoom(server, tab):
    visit(tab, server.url)
    press(tab, "x", "x", "n")
    width = tab.locator("#stage").bounding_box()["width"]
    press(tab, "+")
    assert tab.locator("#stage").bounding_box()["width"] == pytest.approx(1.5 * width, rel=0.03)
    drag(tab, (0.5, 0.5), (0.55, 0.45))
    drag(tab, (0.75, 0.65), (0.65, 0.55))
    assert rows_of() == [[0, 0.5, 0.4, 0.3, 0.3]]
    press(tab, "-", *["ArrowRight"] * 7)
    assert rows_of()[0][1] == pytest.approx(0.5 + 14 / width, abs=0.006)
    press(tab, "Delete")
    assert rows_of() == []


def test_a_file_that_was_changed_elsewhere_is_not_overwritten(server, tab):
    visit(tab, server.url)
    LABELS.write_text("2 0.5 0.5 0.1 0.1\n")
    press(tab, "a")
    assert LABELS.read_text() == "2 0.5 0.5 0.1 0.1\n"
    assert "changed elsewhere" in tab.inner_text("#message")
    assert "circle" not in tab.inner_text("#boxes")


def status_of(server, path, body=None, token=None, **headers):
    query = urllib.parse.urlencode({"token": server.token if token is None else token})
    with contextlib.closing(http.client.HTTPConnection(*server.server_address)) as connection:
        connection.request("POST" if body else "GET", f"{path}?{query}", body, headers)
        return connection.getresponse().status


def test_the_server_answers_only_its_own_page(server):
    own, state = f"http://{server.hosts[0]}", server.editor.state(0)
    emptied = json.dumps(state | {"rows": []})
    assert server.server_address[0] == "127.0.0.1"
    assert status_of(server, "/image/0") == 200
    for path in ("/", "/queue", "/image/0", "/labels/0"):
        assert status_of(server, path, token="é") == status_of(server, path, Host="a.test") == 403
    for origin in ({}, {"Origin": "http://a.test"}, {"Origin": "null"}):
        assert status_of(server, "/labels/0", emptied, **origin) == 403
    for path in ("/image/2", "/image/../obj.data", "/obj.data", "/obj/train_0002.png"):
        assert status_of(server, path) == 404
    for rows in ([[3, *BOX[1:]]], [[0, 1]], [[0, "nan", 0, 0, 0]], 7):
        assert status_of(server, "/labels/0", json.dumps(state | {"rows": rows}), Origin=own) == 400
    assert rows_of() == [[*BOX]]


@contextlib.contextmanager
def command(tab, *flags):
    with launch("review", "--data", "obj.data", *flags) as process:
        try:
            visit(tab, process.stdout.readline())
            yield
        finally:
            process.kill()


def test_decisions_outlast_a_kill_and_the_next_run_uses_them(project, tab):
    paths = [Path(f"obj/train_000{number}.txt") for number in range(3)]
    records = LabelRecord(by_model=True), LabelRecord(frozenset([2])), LabelRecord(by_model=True)
    for path in paths:
        path.write_text("0 0.5 0.5 0.4 0.4\n")
    write_records(
        Path("obj"), {p.name: r.about([BOX]) for p, r in zip(paths, records, strict=True)}
    )
    with command(tab):
        drag(tab, (0.5, 0.5), (0.5, 0.5))
        press(tab, "2", "Enter", "3")
        drag(tab, (0.1, 0.1), (0.3, 0.3))
    with command(tab):
        assert tab.inner_text("#left") == "2 of 2 images left"
        assert "triangle" in tab.inner_text("#boxes")
        press(tab, "Enter", "Enter")
        assert "All done" in tab.inner_text("#reasons")
    assert "No image needs a look" in succeed("review", "--data", "obj.data").out

    succeed(*TRAIN)
    _, images = training_set()
    expected = [[[1, *BOX[1:]]], [[*BOX], [*OTHER]], [[*BOX]]]
    assert [rows.astype(float).round(2).tolist() for rows in images.boxes[:3]] == expected
    assert not any(each.by_model or each.unlabelled for each in read_records(Path("obj")).values())
    assert "label_gaps" not in Path("backup/net_effective.cfg").read_text()


def test_a_model_suggests_boxes_for_a_class_that_was_not_labelled(fixed, tab):
    LABELS.write_text("")
    write_records(Path("obj"), {LABELS.name: LabelRecord(frozenset([1])).about([])})
    with command(tab, "--cfg", "net.cfg", "--weights", "fixed.weights"):
        assert "not yet labelled for square" in tab.inner_text("#reasons")
        press(tab, "a")
    assert [[row[0], *row[3:]] for row in rows_of()] == [[1, 0.09, 0.09]]
