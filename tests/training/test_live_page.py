"""The page that `--serve` shows, and the copy that a run leaves."""

import http.client
import itertools
import signal
import socket
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import TRAIN, edit, final_arrays, free_port, metrics, run, sets, succeed
from phones import check_on_a_phone

from yolojax.diagnostics import InputError
from yolojax.formats.metrics import History
from yolojax.inference.jax_evaluator import JaxEvaluator

pytest_plugins = ["browser"]
pytestmark = pytest.mark.usefixtures("project")


def test_the_live_page_updates_and_shows_names_as_text(tab, at_iteration):
    edit("obj.names", "circle", "<script>")
    port, seen = free_port(), []

    def open_page():
        tab.goto(f"http://127.0.0.1:{port}/")
        seen.append(tab.inner_text("main"))

    def await_update():
        tab.wait_for_selector("td")
        seen.extend([tab.inner_text("main"), tab.locator(".chart").count()])

    at_iteration(1, open_page)
    at_iteration(5, await_update)
    assert f"http://127.0.0.1:{port}/" in succeed(*TRAIN, "--map-every", 4, "--serve", port).err
    assert "1 of 6" in seen[0]
    assert "5 of 6" in seen[1] and "<script>" in seen[1] and "Best mAP" in seen[1]
    assert seen[2] == 2
    tab.wait_for_selector("text=The run finished")


def shown(tab):
    texts = (tab.locator(name).all_text_contents() for name in ("dt", "dd"))
    return dict(zip(*texts, strict=True)), tab.inner_text("#state")


@pytest.mark.parametrize(
    "ending", ["finished", "finished early", "was stopped", "diverged", "failed"]
)
@pytest.mark.long
def test_the_last_figures_are_those_of_the_metrics_file(ending, tab, at_iteration, monkeypatch):
    def scripted(self, variables, indices, real=JaxEvaluator.evaluate):
        score = real(self, variables, indices)
        return score if indices == [0] else replace(score, ap=[next(scores)] * 3)

    def fail():
        raise InputError([])

    scores, port = (0.9**n for n in itertools.count(1)), free_port()
    monkeypatch.setattr(JaxEvaluator, "evaluate", scripted)
    at_iteration(1, lambda: tab.goto(f"http://127.0.0.1:{port}/"))
    stop = {"was stopped": lambda: signal.raise_signal(signal.SIGTERM), "failed": fail}
    at_iteration(5, stop.get(ending, lambda: None))
    flags = {"finished early": ("--patience", 2), "diverged": sets("net.learning_rate=1e30")}
    result = run(
        *TRAIN,
        *sets("net.max_batches=9"),
        "--map-every",
        2,
        "--serve",
        port,
        *flags.get(ending, ()),
    )
    assert (result.code == 0) == ending.startswith("finished")

    tab.wait_for_selector(f"#state >> text=The run {ending}")
    (figures, _), rows = (served := shown(tab)), metrics()
    assert figures["Iteration"] == f"{rows[-1]['iteration']} of 9"
    maps = [f"{row['map']:.3f}" for row in rows if "map" in row] or [None]
    assert (figures.get("mAP"), figures.get("Best mAP")) == (maps[-1], maps[0])
    tab.goto(Path("backup/net_page.html").resolve().as_uri())
    assert shown(tab) == served
    check_on_a_phone(tab)


def test_an_open_tab_takes_the_name_of_the_next_run(tab, at_iteration):
    port = free_port()
    Path("net.cfg").rename("first.cfg")
    at_iteration(1, lambda: tab.goto(f"http://127.0.0.1:{port}/"))
    succeed(*TRAIN, "--cfg", "first.cfg", "--serve", port)
    Path("first.cfg").rename("net.cfg")
    at_iteration(1, lambda: tab.wait_for_selector("h1 >> text=net"))
    succeed(*TRAIN, "--serve", port)
    assert "first" not in tab.title() + tab.inner_text("main")


def test_one_huge_validation_loss_is_cut_off():
    rows = [{"iteration": n, "loss": 10 / n, "val_loss": 12 / n} for n in range(1, 6)]
    assert History(Path(), rows).loss_ceiling() is None
    rows[0]["val_loss"] = 1e9
    assert History(Path(), rows).loss_ceiling() == 30


def test_nothing_else_is_served(at_iteration):
    port, statuses = free_port(), {}

    def ask():
        for path in ("/", "/obj.data", "/backup/net_effective.cfg", "/../obj.data"):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", path)
            statuses[path] = connection.getresponse().status
            connection.close()

    at_iteration(2, ask)
    succeed("detector", "train", "obj.data", "net.cfg", "-mjpeg_port", port)
    assert list(statuses.values()) == [200, 404, 404, 404]


def test_a_busy_port_never_stops_training():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = succeed(*TRAIN, "--serve", taken.getsockname()[1])
    assert "cannot be served" in result.err
    assert np.isfinite(final_arrays()).all()
