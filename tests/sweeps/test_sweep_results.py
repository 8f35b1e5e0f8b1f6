"""The ranking, the spreadsheet and the page."""

import csv
import io
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import CFG, succeed
from phones import check_on_a_phone
from sweeping import SWEEP, grids, results

from yolojax.diagnostics import Location, Problems
from yolojax.sweeps.ranking import Trial, TrialResult, conclusions, rank, verdict
from yolojax.sweeps.results import findings, results_csv
from yolojax.sweeps.search import Search, choices

pytest_plugins = ["browser"]


def ranked(values, **options):
    """`values` has each setting's result for each seed; None is a failure."""
    dimension = choices(("cfg",), [[name] for name in values], Location("here"), Problems())
    search, trials = Search(dimensions=(dimension,), **options), []
    for label, seeds in zip(dimension.labels(), values.values(), strict=True):
        for seed, value in enumerate(seeds):
            outcome = TrialResult(state="failed" if value is None else "finished", value=value)
            trials.append(Trial(len(trials), (label,), seed, outcome))
    return rank(trials, search), search


def test_settings_rank_by_their_mean_and_whole_ones_come_first():
    values = {"none": [None, None], "lucky": [0.9, 0.1], "half": [1, None], "even": [0.6, 0.6]}
    standings, _ = ranked(values, seeds=2)
    assert [each.setting[0] for each in standings] == ["even", "lucky", "half", "none"]
    assert (standings[1].mean, standings[1].spread) == pytest.approx((0.5, 0.32**0.5))
    assert ranked(values, seeds=2, metric="val_loss")[0][0].setting == ("lucky",)


@pytest.mark.parametrize(
    ("first", "second", "phrase"),
    [
        # The deviations are 0.01, so noise is 2.78 × 0.01 × √(2/3) = 0.0227.
        ([0.51, 0.52, 0.53], [0.49, 0.50, 0.51], "within noise of the next"),
        ([0.52, 0.53, 0.54], [0.49, 0.50, 0.51], "clear of the next"),
        ([0.52, 0.53, 0.54], [0.49, 0.50, 0.51], "0.0227"),
        ([0, 0], [0, 0], "Every trial has scored 0, so there is no winner"),
        ([0.4, 0.6], [0.5, 0.5], "tie at 0.5000, so there is no winner"),
        ([0.9], [0.1], "one seed cannot tell"),
        ([0.1, 0.1, 0.1], [0.9, 0.9, None], "The next is better by 0.8000"),
        ([0.9], [None], "Only one setting"),
    ],
)
def test_the_verdict_weighs_the_lead_against_the_seeds(first, second, phrase):
    assert phrase in verdict(ranked({"a": first, "b": second})[0])


def test_a_lower_loss_is_a_lead():
    standings, search = ranked({"a": [9, 9], "b": [1, 1]}, metric="val_loss")
    assert "clear of the next: they differ by 8.0000" in conclusions(standings, search)[0]


def test_the_findings_say_how_far_the_sweep_is_and_whose_weights_are_best(tmp_path):
    def said(values, is_over=True):
        standings, search = ranked(values, seeds=2)
        sweep = SimpleNamespace(search=search, out=tmp_path)
        return " ".join(findings(standings, sweep, is_over=is_over))

    (tmp_path / "trial-001").mkdir()
    for name in ("a_effective.cfg", "a_final.weights"):
        (tmp_path / "trial-001" / name).touch()
    text = said({"a": [0.5, 0.9], "b": [0.1, 0.1]})
    assert "Best: cfg=a" in text and str(tmp_path / "trial-001/a_final.weights") in text
    assert "from seed 1, which had the best mAP of its 2 seeds, 0.9000" in text
    assert "unfinished: 3 of 4 trials are done. Best so far" in said({"a": [1, 1], "b": [0]}, False)
    for level in (0, 0.5):
        assert "Best" not in said({"a": [level] * 2, "b": [level] * 2})


def test_no_cell_is_a_formula():
    names = {"=1+1": "'=1+1", "@a": "'@a", "-a": "'-a", " +a": "' +a", "a;=1": "a;'=1", "-1": "-1"}
    text = results_csv(*ranked({name: [0.5] for name in names}))
    assert [row["cfg"] for row in csv.DictReader(io.StringIO(text))] == list(names.values())


def test_the_page_shows_the_ranking_the_curves_and_each_keys_effect(project, tab):
    hostile = "<img src=x onerror=alert(1)>.cfg"
    Path(hostile).write_text(CFG.replace("hue=.1", "hue=.3"))
    rates = grids("net.learning_rate=0.001,0.01,1e30")
    succeed(*SWEEP, "--cfg", hostile, *rates, "--map-every", 3)
    tab.goto(address := Path("out/sweep.html").absolute().as_uri())

    leader = next(row for row in results() if row["rank"] == "1")
    cells = tab.locator("#ranking tbody tr:first-child td").all_inner_texts()
    assert cells[1:4] == [leader["cfg"], leader["net.learning_rate"], f"{float(leader['map']):.4f}"]
    assert tab.locator("#ranking tbody tr").count() == 6
    assert hostile in tab.inner_text("#ranking") and tab.locator("img").count() == 0
    assert "diverged" in tab.inner_text("#trials")
    assert tab.locator("#curves polyline").count() == 2 * 6
    effects = tab.locator("#effects .chart > svg").all()
    assert [each.get_attribute("aria-label") for each in effects] == [
        "mAP against cfg",
        "mAP against net.learning_rate",
    ]
    assert [each.locator("circle").count() for each in effects] == [4 + 2, 4 + 2]
    check_on_a_phone(tab)
    assert tab.requested == [address]
