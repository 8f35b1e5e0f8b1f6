"""Published weights by name, from a server on the loopback address."""

import hashlib
import http.server
import os
import shutil
import struct
import threading
from pathlib import Path

import pytest
from helpers import ROOT, TRAIN, loaded, refuse, run, succeed

from yolojax.cli.console import Console
from yolojax.display.listener import Listener
from yolojax.project import downloads
from yolojax.project.published import PUBLISHED
from yolojax.project.sources import Sources
from yolojax.training.options import TrainingOptions
from yolojax.training.plan import plan_training

BACKBONE = "yolov4-tiny.conv.29"
CHECK = ("check", "--cfg", "yolov4-tiny.cfg", "--weights", BACKBONE)
# As listed for the published files by people who have downloaded them.
LENGTHS = {BACKBONE: 19_789_716, "yolov4.conv.137": 170_038_676}


def zeros(length):
    return struct.pack("<3iQ", 0, 2, 5, 0).ljust(length, b"\0")


class Handler(http.server.BaseHTTPRequestHandler):
    """Redirects first, as GitHub does."""

    def do_GET(self):
        server, (_, folder, name) = self.server, self.path.split("/")
        if folder != "assets":
            server.asked.append(name)
            self.send_response(302)
            self.send_header("Location", f"/assets/{name}")
            self.end_headers()
        elif name not in server.files:
            self.send_error(404)
        else:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(server.files[name])
            server.may_hang_up.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked = {BACKBONE: zeros(LENGTHS[BACKBONE])}, []
        server.cache = tmp_path / "cache/yolojax/weights"
        server.may_hang_up = threading.Event()
        server.may_hang_up.set()
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(
            downloads, "SHA256", {BACKBONE: hashlib.sha256(server.files[BACKBONE]).hexdigest()}
        )
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("YOLOJAX_MIRROR", f"http://127.0.0.1:{server.server_port}/files/")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.may_hang_up.set()
        server.shutdown()


def plan(cfg, weights=None):
    return plan_training(TrainingOptions(sources=Sources(cfg, "obj.data", weights)), Listener())


def test_the_cfgs_give_the_published_lengths():
    assert {name: PUBLISHED[name].lengths[1] for name in LENGTHS} == LENGTHS


def test_a_name_is_downloaded_once_and_again_if_the_copy_is_cut_short(server):
    first, second = succeed(*CHECK), succeed(*CHECK)
    assert "a backbone of layers 0-28" in first.out
    assert "(20 MB)" in first.err
    assert (second.out, second.err, server.asked) == (first.out, "", [BACKBONE])
    os.truncate(server.cache / BACKBONE, 1000)
    succeed(*CHECK)
    assert os.listdir(server.cache) == [BACKBONE]
    assert (server.cache / BACKBONE).read_bytes() == server.files[BACKBONE]


def test_training_and_detection_fetch_alike(server, project):
    server.files["yolov3-tiny.weights"] = whole = zeros(35_434_956)
    assert "Loaded layers 0-14" in plan("yolov3-tiny.cfg", "yolov3-tiny.conv.15").start.summary
    assert whole.startswith((server.cache / "yolov3-tiny.conv.15").read_bytes())
    model = loaded(Sources("yolov3-tiny.cfg", weights="yolov3-tiny.weights"))
    assert model.weights.layers[-1] == 22
    assert (model.files.names[16], server.asked) == ("dog", ["yolov3-tiny.weights"])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: content[:5000], "needs 19,789,716 bytes and 5,000 arrived"),
        (lambda content: content + bytes(4), "more arrived"),
        (lambda content: b"<!DOCTYPE html><title>Sign in</title>", "a web page"),
        (lambda content: content[:20] + b"\xff" * 4 + content[24:], "NaN"),
        (None, "404"),
    ],
)
def test_a_bad_download_is_not_kept(server, spoil, cause):
    server.files = {BACKBONE: spoil(server.files[BACKBONE])} if spoil else {}
    assert cause in refuse(*CHECK)
    assert os.listdir(server.cache) == []


def test_a_silent_server_times_out(server, monkeypatch):
    monkeypatch.setattr(downloads, "SILENT_SECONDS", 0.1)
    server.files[BACKBONE] = zeros(100)
    server.may_hang_up.clear()
    assert "timed out" in refuse(*CHECK)


def test_ctrl_c_leaves_nothing(server, monkeypatch):
    def interrupted(self, steps, label):
        yield from steps[:10]
        raise KeyboardInterrupt

    monkeypatch.setattr(Console, "track", interrupted)
    server.files[BACKBONE] = zeros(100)
    assert run(*CHECK).code == 130
    assert os.listdir(server.cache) == []


def test_offline_it_names_the_official_address_and_a_place_that_works(server, monkeypatch):
    def offline(request, timeout):
        raise OSError("Network is unreachable")

    monkeypatch.setattr(downloads.urllib.request, "urlopen", offline)
    monkeypatch.delenv("YOLOJAX_MIRROR")
    address = "https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v4_pre/"
    message = refuse(*CHECK)
    assert f"fetch {address}{BACKBONE} another way" in message
    Path(BACKBONE).write_bytes(server.files[BACKBONE])
    succeed(*CHECK)


def test_nothing_is_fetched_without_need(server, project):
    assert "no such file" in refuse(*CHECK, "--data", "absent.data")
    assert f"pass just {BACKBONE}" in refuse(*CHECK[:-1], f"models/{BACKBONE}")
    shutil.copytree(ROOT / "tests/stored/version-1", "backup")
    options = TrainingOptions(sources=Sources("net.cfg", "obj.data", BACKBONE), resume=True)
    assert plan_training(options, Listener()).start.summary.startswith("Resuming")
    Path(BACKBONE).write_text("mine")
    assert "looks like text" in refuse(*TRAIN, "--weights", BACKBONE)
    assert server.asked == []


def test_a_cache_that_cannot_be_made_is_explained(server):
    Path("cache").touch()
    assert "set XDG_CACHE_HOME" in refuse(*CHECK)


def test_training_from_nothing_names_a_backbone_only_if_it_fits(project):
    text = (ROOT / "configs/yolov4-tiny-3l.cfg").read_text()
    Path("mine.cfg").write_text(text.replace("=80\n", "=3\n").replace("=255\n", "=24\n"))
    assert f"--weights {BACKBONE}" in plan("mine.cfg").start.summary
    assert "--weights yolov7-tiny.conv.87" in plan("yolov7-tiny.cfg").start.summary
    Path("mine.cfg").write_text(Path("mine.cfg").read_text().replace("leaky", "mish", 1))
    assert "backbone would help, if this cfg has one" in plan("mine.cfg").start.summary


@pytest.mark.parametrize("place", [20, -4])
def test_a_download_with_another_checksum_is_refused_and_not_kept(place, server):
    content = bytearray(server.files[BACKBONE])
    content[place] = 1
    server.files[BACKBONE] = bytes(content)
    assert "SHA-256" in refuse(*CHECK)
    assert os.listdir(server.cache) == []
    Path(BACKBONE).write_bytes(content)
    succeed(*CHECK)
