"""Videos: a failure never looks like success, and what was finished is kept."""

import base64
import json
import os
import resource
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import run, succeed, write_video

from yolojax.media import video_writer
from yolojax.workflows import detect

pytest_plugins = ["browser"]
DETECT = ("detect", "--cfg", "net.cfg", "--weights", "fixed.weights", "--json", "found.json")


def frames_of(path):
    capture = cv2.VideoCapture(str(path))
    return sum(1 for _ in iter(lambda: capture.read()[0], False))


def recorded():
    return [frame["filename"] for frame in json.loads(Path("found.json").read_text())]


def write_noise(path, codec):
    video = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*codec), 10, (64, 64))
    for frame in np.random.default_rng(0).integers(0, 255, (30, 64, 64, 3), np.uint8):
        video.write(frame)
    video.release()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_batch_and_keeps_the_frames_so_far(number, fixed, monkeypatch):
    write_video("a.mp4", frames=20), write_video("b.mp4", frames=2)
    record, usual = detect.darknet_record, signal.signal(signal.SIGINT, signal.default_int_handler)

    def recording(found, frame):
        if frame == 4:
            signal.raise_signal(number)
        return record(found, frame)

    monkeypatch.setattr(detect, "darknet_record", recording)
    try:
        assert run(*DETECT, "a.mp4", "b.mp4").code == 128 + number
    finally:
        signal.signal(signal.SIGINT, usual)
    assert (recorded(), os.listdir("detections")) == (["a.mp4"] * 3, ["a.mp4"])
    assert frames_of("detections/a.mp4") == 4  # the last was drawn just before the signal


def test_a_signal_waits_for_a_video_that_is_being_finished(fixed, monkeypatch):
    write_video("a.mp4", frames=3)
    mark = video_writer._mark
    monkeypatch.setattr(
        video_writer, "_mark", lambda *given: (signal.raise_signal(signal.SIGTERM), mark(*given))
    )
    assert run(*DETECT, "a.mp4").code == 128 + signal.SIGTERM
    assert frames_of("detections/a.mp4") == 3


def test_a_video_in_a_folder_of_images_is_named(fixed):
    write_video("obj/a.mp4", frames=1)
    assert "a.mp4: warning: a folder's videos are skipped" in succeed(*DETECT, "obj").err


def test_a_bad_video_fails_the_command_but_not_the_others(fixed):
    write_video("a.mp4", frames=2), write_video("c.mp4", frames=1)
    Path("b.mp4").write_text("<html>")
    result = run(*DETECT, "a.mp4", "b.mp4", "c.mp4")
    assert result.code == 1 and "b.mp4: error: no frame" in result.err
    assert recorded() == ["a.mp4", "a.mp4", "c.mp4"]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "MJPG"), ("a.mkv", "mp4v"), ("a.mp4", "mp4v")]
)
def test_a_truncated_video_is_named(name, codec, fixed):
    write_noise(name, codec)
    assert "warning" not in succeed(*DETECT, name, "--no-draw").err
    os.truncate(name, os.path.getsize(name) // 2)
    result = run(*DETECT, name, "--no-draw")
    assert result.code == 1
    assert "truncated" in result.err or "cut short" in result.err


def test_a_full_disk_is_a_failure_and_leaves_the_earlier_video(fixed):
    write_noise("a.avi", "MJPG")
    succeed(*DETECT[:-2], "a.avi")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("detections/a.mp4") // 2, usual[1]))
    try:
        result = run(*DETECT[:-2], "a.avi")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert result.code == 1 and "detections/a.mp4: error" in result.err
    assert (os.listdir("detections"), frames_of("detections/a.mp4")) == (["a.mp4"], 30)


@pytest.mark.parametrize("kind", ["mp4", "webm"])
@pytest.mark.long
def test_a_browser_plays_our_video_to_its_end(kind, fixed, tab):
    write_video("a.mp4", frames=3)
    succeed(*DETECT, "a.mp4", "--video-format", kind)
    out = Path(f"detections/a.{kind}")
    play = """source => new Promise(done => {
        const video = Object.assign(document.createElement("video"), {muted: true, src: source});
        video.onended = () => done(video.videoWidth);
        video.onerror = () => done(video.error.message);
        video.play().catch(() => {});
    })"""
    source = f"data:video/{kind};base64,{base64.b64encode(out.read_bytes()).decode()}"
    assert tab.evaluate(play, source) == 64
