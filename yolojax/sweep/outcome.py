"""A sweep's result in sentences: how far it is, which setting leads, and where its weights are."""

import math
from collections.abc import Sequence

from yolojax.project.run_files import RunFiles
from yolojax.sweep.plan import Sweep
from yolojax.sweep.ranking import Standing, Trial, conclusions, has_winner, sign
from yolojax.sweep.search import Search
from yolojax.sweep.store import BEST_CFG
from yolojax.sweep.tables import figure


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
    if wins := has_winner(standings, search.metric):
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
    run = RunFiles.found_in(folder := sweep.out / trial.folder)
    weights = run and run.weights("best" if search.metric == "best_map" else "final")
    place = weights if weights and weights.exists() else f"in {folder} of the worker that ran it"
    text = f"Its weights are {place}, and its cfg is {cfg}. They are from seed {trial.seed}"
    if len(leader.finished) == 1:
        return f"{text}, its only one."
    return (
        f"{text}, which had the best {search.metric_name} of its {len(leader.finished)}"
        f" seeds, {figure(trial.outcome.value)}; their mean is the fairer estimate."
    )
