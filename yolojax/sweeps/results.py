"""A sweep's results: the ranking, `results.csv`, and what they amount to in sentences."""

import collections
import math
from collections.abc import Sequence

from yolojax.formats.tables import csv_text
from yolojax.project.run_files import RunFiles
from yolojax.sweeps.plan import Sweep
from yolojax.sweeps.ranking import Standing, Trial, conclusions, has_winner, sign
from yolojax.sweeps.search import Search, bracketed
from yolojax.sweeps.store import BEST_CFG

VERSION = 1


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def tally(trials: Sequence[Trial]) -> str:
    counts = collections.Counter(trial.outcome.state for trial in trials)
    return ", ".join(f"{count} {state}" for state, count in counts.most_common())


def ranking(standings: Sequence[Standing], search: Search) -> list[list[str]]:
    """The headings, and a row for each setting."""
    repeated = any(len(standing.trials) > 1 for standing in standings)
    metric = search.metric_name
    figures = [f"mean {metric}", "spread"] if repeated else [metric]
    rows = [["rank", *search.names, *figures, "trial ids", "state"]]
    for place, standing in enumerate(standings, 1):
        shown = [figure(standing.mean), figure(standing.spread)][: len(figures)]
        numbers = ", ".join(str(trial.number) for trial in standing.trials)
        state = tally(standing.trials) if repeated else standing.trials[0].outcome.state
        rows.append(
            [str(place) if standing.values else "", *standing.setting, *shown, numbers, state]
        )
    return rows


def results_csv(standings: Sequence[Standing], search: Search) -> str:
    """A row for each trial, best setting first."""
    measures = "map", "best_map", "val_loss", "iterations", "seconds"
    about = "rank", "metric", "mean", "spread", "folder", "cause", "version"
    rows: list[Sequence[object]] = [
        ["trial", "state", *search.keys, "seed", *map(search.column, measures), *about]
    ]
    for place, standing in enumerate(standings, 1):
        rank, metric = place if standing.values else None, search.column(search.metric)
        merit = rank, metric, standing.mean, standing.spread
        values = [bracketed(value) for value in search.assignments(standing.setting).values()]
        for trial in standing.trials:
            figures = (getattr(trial.outcome, name) for name in measures)
            start = trial.number, trial.outcome.state, *values, trial.seed
            rows.append([*start, *figures, *merit, trial.folder, trial.outcome.cause, VERSION])
    return csv_text(rows)


def best_trial(standing: Standing, search: Search) -> Trial:
    """Of equals, the first."""
    return max(
        standing.finished, key=lambda trial: sign(search.metric) * (trial.outcome.value or 0)
    )


def progress(trials: Sequence[Trial], search: Search) -> str:
    """Such as `3 of 8`."""
    total = search.most_settings * search.seeds
    done = sum(trial.outcome.state != "unfinished" for trial in trials)
    limit = f" of {'at most ' * bool(search.prunes or search.minutes)}{total:.0f}"
    return f"{done}{limit if total < math.inf else ''}"


def findings(standings: Sequence[Standing], sweep: Sweep, *, is_over: bool) -> list[str]:
    """It `is_over` once a worker has found no trial left to start."""
    search, lines = sweep.search, []
    trials = [trial for standing in standings for trial in standing.trials]
    is_over = is_over and all(trial.outcome.state != "unfinished" for trial in trials)
    if not is_over:
        lines.append(f"The sweep is unfinished: {progress(trials, search)} trials are done.")
    wins = has_winner(standings, search.metric)
    if wins:
        lines.append(f"Best{'' if is_over else ' so far'}: {search.describe(standings[0].setting)}")
    lines += conclusions(standings, search)
    if standings and standings[0].values:
        lines.append(_weights(standings[0], sweep, wins))
    return lines


def _weights(leader: Standing, sweep: Sweep, wins: bool) -> str:
    search = sweep.search
    trial, cfg = best_trial(leader, search), sweep.out / BEST_CFG
    if not wins:
        return f"{cfg} is merely that of {trial.folder}."
    folder = sweep.out / trial.folder
    run = RunFiles.found_in(folder)
    weights = run and run.weights("best" if search.metric == "best_map" else "final")
    place = weights if weights and weights.exists() else f"in {folder} of the worker that ran it"
    text = f"Its weights are {place}, and its cfg is {cfg}. They are from seed {trial.seed}"
    if len(leader.finished) == 1:
        return f"{text}, its only one."
    return (
        f"{text}, which had the best {search.metric_name} of its {len(leader.finished)}"
        f" seeds, {figure(trial.outcome.value)}; their mean is the fairer estimate."
    )
