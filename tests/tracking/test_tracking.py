"""Drawn videos whose truth is known, through a detector that finds bright squares."""

import contextlib
import csv
import http.server
import json
import signal
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import launch, refuse, succeed

import yolojax
from yolojax.cfg.build import read_cfg
from yolojax.formats.weights import Weights, initial_arrays, write_weights
from yolojax.media.live import LiveVideo
from yolojax.metrics.nms import ScoredBoxes
from yolojax.tracking.tracker import Tracker

# Each pixel is a slot, which scores by how well a 9×9 square of its class's colour covers it.
CFG = """[net]\nwidth=96\nheight=64\nchannels=3
[convolutional]\nfilters=7\nsize=9\npad=1\nactivation=linear
[yolo]\nmask=0\nanchors=14,14\nclasses=2\nnum=1\n"""
MODEL = "--cfg", "net.cfg", "--weights", "net.weights", "--names", "obj.names"
RED, BLUE = (0, 0, 255), (255, 0, 0)


@pytest.fixture(autouse=True)
def detector(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.cfg").write_text(CFG)
    Path("obj.names").write_text("red\n=blue\n")
    arrays = {
        name: 0 * each for name, each in initial_arrays(read_cfg("net.cfg").network, 0).items()
    }
    arrays["0.kernel"][..., 4] = 30 / 81
    arrays["0.kernel"][..., 0, 5] = arrays["0.kernel"][..., 2, 6] = 20 / 81
    arrays["0.bias"][4:] = -26, -10, -10
    write_weights(Path("net.weights"), Weights(arrays))


def picture(objects):
    frame = np.zeros((64, 96, 3), np.uint8)
    for x, y, colour in objects:
        cv2.rectangle(frame, (int(x) - 4, int(y) - 4), (int(x) + 4, int(y) + 4), colour, cv2.FILLED)
    return frame


def film(objects_at, frames=36):
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"FFV1"), 25, (96, 64))
    for number in range(frames):
        video.write(picture(objects_at(number)))
    video.release()


def traffic(n):
    """Two go right, one of them hidden as it crosses the middle, and one goes left."""
    return [(10 + 2 * n, 10, RED), (86 - 2 * n, 32, BLUE)] + [(14 + 2 * n, 54, RED)] * (
        n not in range(14, 21)
    )


@pytest.mark.parametrize("flags", [(), ("--frame-stride", 4), ("--tile", "96x64")])
def test_crossings_are_counted_by_class_and_direction(flags):
    film(traffic)
    lines = "--line", "48,0,48,64", "--line", "30,20,30,0"
    outputs = "--counts", "counts.csv", "--tracks", "tracks.txt", "--json", "found.json"
    printed = succeed("detect", "clip.avi", *MODEL, *lines, *outputs, *flags).out
    assert printed.splitlines() == [
        "Line 1, =blue: 1 left, 0 right",
        "Line 1, red: 0 left, 2 right",
        "Line 2, red: 0 left, 1 right",
    ]
    with Path("counts.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    (blue,) = (row for row in rows if row["class"] == "'=blue")
    assert (len(rows), blue["line"], blue["direction"]) == (4, "1", "left")
    assert (int(blue["frame"]), float(blue["time"])) == (21, 0.8)
    tracks = np.loadtxt("tracks.txt", delimiter=",")
    assert set(tracks[:, 1]) == {1, 2, 3}
    assert [4.5, 4.5, 14, 14] in tracks[tracks[:, 0] == 1, 2:6].tolist()
    assert {x["track_id"] for x in json.loads(Path("found.json").read_text())[-1]["objects"]} == {
        1,
        2,
        3,
    }


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ([*range(20, 48, 2), *[46, 50] * 8, *range(50, 70, 2)], {"right": 1}),
        ([*range(20, 48, 2), *[46, 50] * 8], {"right": 1}),
        ([*range(20, 70, 2), *range(70, 20, -2)], {"right": 1, "left": 1}),
        ([46, 49] * 10, {}),
    ],
)
def test_an_object_that_wavers_counts_once(path, expected):
    film(lambda n: [(path[n], 30, RED)], len(path))
    *_, last = yolojax.load("net.cfg", "net.weights", names="obj.names").track(
        "clip.avi", line=(48, 0, 48, 64)
    )
    assert last.counts == {(1, "red", way): count for way, count in expected.items()}


def test_an_export_tracks_and_converts_to_supervision():
    film(traffic, 3)
    succeed("export", *MODEL, "--nms", "--out", "model.onnx")
    *_, last = yolojax.load("model.onnx").track("clip.avi")
    theirs = last.filter("red").to_supervision()
    assert theirs.tracker_id.tolist() == last.ids[last.labels == 0].tolist()
    assert (len(theirs), theirs["class_name"].tolist()) == (2, ["red", "red"])


def test_a_faint_box_keeps_a_track_and_starts_none():
    tracker, ids = Tracker(0.25), []
    for number, score in enumerate([0.3, 0.3, 0.12, 0.12, 0.3]):
        boxes = np.array([[0.2 + number / 100, 0.5, 0.1, 0.1], [0.8, 0.5, 0.1, 0.1]])
        found = ScoredBoxes(boxes, np.array([number == 2, 0]), np.array([score, 0.11]))
        tracked, own = tracker.update(found, number / 25)
        ids.append((own.tolist(), tracked.labels.tolist()))
    assert ids == [([1], [0])] * 5


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (("--line", "1,2,3"), "X1,Y1,X2,Y2"),
        (("--line", "0.5,0,0.5,1"), "pixels of its 96x64"),
        (("--line", "500,0,500,64"), "pixels of its 96x64"),
        (("--counts", "counts.csv"), "add --line"),
        (("--tracks", "obj.names"), "is not a list of tracks"),
    ],
)
def test_what_cannot_be_counted_is_refused(flags, phrase):
    film(traffic, 2)
    assert phrase in refuse("detect", "clip.avi", *MODEL, *flags)


class Camera(http.server.BaseHTTPRequestHandler):
    """Motion JPEG, in which each connection ends after 60 frames."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        self.server.connections += 1
        with contextlib.suppress(OSError):
            for number in range(60):
                content = cv2.imencode(".jpg", picture([(10 + number, 30, RED)]), [1, 100])[
                    1
                ].tobytes()
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(
                    content
                )
                self.wfile.write(head + content + b"\r\n")
                time.sleep(0.01)

    def log_message(self, *_):
        pass


@pytest.fixture
def camera(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        server.connections, server.address = (
            0,
            f"http://me:s3cret@127.0.0.1:{server.server_port}/v?pwd=s3cret",
        )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_slow_reader_gets_the_newest_frame_and_outlasts_a_cut(camera):
    notes = []
    with contextlib.closing(LiveVideo(camera.address, 1, notes.append).frames()) as frames:
        next(frames)
        while camera.connections < 3:
            time.sleep(0.05)
        assert next(frames).number > 110
    assert "has dropped" in notes[0] and "is back" in notes[1]


def test_after_ctrl_c_the_files_are_whole_and_hold_no_password(camera):
    outputs = "--line", "48,0,48,64", "--counts", "counts.csv", "--json", "found.json"
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with launch("detect", camera.address, *MODEL, *outputs, preexec_fn=restore) as process:
        while process.poll() is None and not (
            Path("counts.csv").exists() and "right" in Path("counts.csv").read_text()
        ):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert process.returncode == 0, err
    assert "Line 1, red" in out
    assert json.loads(Path("found.json").read_text())
    (video,) = Path("detections").iterdir()
    assert cv2.VideoCapture(str(video)).read()[0]
    assert "s3cret" not in f"{out}{err}{video}{Path('found.json').read_text()}"


def test_a_stream_that_is_not_there_is_an_error_without_its_password(camera):
    address = camera.address.replace("http", "rtsp")
    message = refuse("detect", address, *MODEL)
    assert "no frame can be read" in message and "s3cret" not in message
