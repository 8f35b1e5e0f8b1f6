"""A sweep's results as rows: the ranking, and `results.csv`."""

import collections
from collections.abc import Sequence

from yolojax.formats.spreadsheet import csv_text
from yolojax.sweep.ranking import Standing, Trial
from yolojax.sweep.search import Search, bracketed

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
    rows = [["rank", *search.names, *figures, "trials", "state"]]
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
    measures = ("map", "best_map", "val_loss", "iterations", "seconds")
    about = ("rank", "metric", "mean", "spread", "folder", "cause", "version")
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
