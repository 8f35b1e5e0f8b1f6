"""A sweep's trials, its settings in order of merit, and whether the leader is clear of noise."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from yolojax.sweeps.search import Metric, Search, Setting

State = Literal["finished", "unfinished", "pruned", "failed"]

# Student's t, two-sided at 95%, by degrees of freedom. Between entries the stricter one holds.
_T95 = {1: 12.71, 2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 8: 2.31, 10: 2.23, 20: 2.09, 60: 2.0}


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """`value` is the metric. `scores` and `losses` are (iteration, value) pairs."""

    state: State = "unfinished"
    value: float | None = None
    map: float | None = None
    best_map: float | None = None
    val_loss: float | None = None
    iterations: int = 0
    seconds: float = 0.0
    cause: str = ""
    scores: list[tuple[float, float]] = field(default_factory=list)
    losses: list[tuple[float, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Trial:
    """One setting, trained with one seed."""

    number: int
    setting: Setting
    seed: int
    outcome: TrialResult = field(default_factory=TrialResult)

    @property
    def folder(self) -> str:
        return f"trial-{self.number:03}"


@dataclass(frozen=True)
class Standing:
    """A setting, with its trials."""

    setting: Setting
    trials: list[Trial]

    @property
    def finished(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome.state == "finished"]

    @property
    def values(self) -> list[float]:
        return [t.outcome.value for t in self.finished if t.outcome.value is not None]

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values) if self.values else None

    @property
    def spread(self) -> float | None:
        """The sample standard deviation."""
        return statistics.stdev(self.values) if len(self.values) > 1 else None


def sign(metric: Metric) -> int:
    """1 if more is better."""
    return -1 if metric == "val_loss" else 1


def rank(trials: Sequence[Trial], search: Search) -> list[Standing]:
    """By the mean. A setting that lacks some seed's result comes after those that have them all."""
    groups: dict[Setting, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.setting, []).append(trial)

    def merit(standing: Standing) -> tuple[bool, bool, float]:
        lacking = len(standing.values) < max(search.seeds, len(standing.trials))
        return standing.mean is None, lacking, -sign(search.metric) * (standing.mean or 0)

    return sorted(itertools.starmap(Standing, groups.items()), key=merit)


def verdict(standings: Sequence[Standing], metric: Metric = "map") -> str:
    """Student's t-test between the first two."""
    scored = [standing.values for standing in standings if standing.values]
    if len(scored) < 2:
        return "Only one setting has a result." if scored else "No trial has finished."
    if _are_all_zero(scored, metric):
        return "Every trial has scored 0, so there is no winner: train for longer."
    first, second = scored[:2]
    if _are_tied(first, second):
        return f"The first two tie at {statistics.fmean(first):.4f}, so there is no winner."
    gap = sign(metric) * (statistics.fmean(first) - statistics.fmean(second)) + 0.0  # never -0
    if gap < 0:
        return f"The next is better by {-gap:.4f}, but ranks lower since it lacks a seed's result."
    if min(len(first), len(second)) < 2:
        return (
            f"The first two differ by {gap:.4f}, which may be noise: one seed cannot tell."
            " Run again with --seeds 3 to measure it."
        )
    freedom = len(first) + len(second) - 2
    pooled = sum((len(each) - 1) * statistics.variance(each) for each in (first, second)) / freedom
    factor = _T95[max(entry for entry in _T95 if entry <= freedom)]
    noise = factor * math.sqrt(pooled * (1 / len(first) + 1 / len(second)))
    return (
        f"The leader is {'clear of' if gap > noise else 'within noise of'} the next: they differ"
        f" by {gap:.4f}, and seeds alone can account for {noise:.4f} (t-test, 95%)."
    )


def has_winner(standings: Sequence[Standing], metric: Metric) -> bool:
    scored = [standing.values for standing in standings if standing.values]
    return not (_are_all_zero(scored, metric) or (len(scored) > 1 and _are_tied(*scored[:2])))


def _are_all_zero(scored: Sequence[Sequence[float]], metric: Metric) -> bool:
    return not scored or (metric != "val_loss" and round(max(map(max, scored)), 4) == 0)


def _are_tied(first: Sequence[float], second: Sequence[float]) -> bool:
    """As far as the printed figures show."""
    return round(statistics.fmean(first), 4) == round(statistics.fmean(second), 4)


def idle_keys(trials: Sequence[Trial], search: Search) -> list[str]:
    """Those that never made a difference, such as Adam's keys in a cfg without `adam=1`."""
    idle = []
    for index, name in enumerate(search.names):
        groups: dict[object, list[object]] = {}
        for trial in trials:
            outcome = trial.outcome
            if outcome.state == "finished":
                others = trial.setting[:index], trial.setting[index + 1 :], trial.seed
                result = outcome.losses, outcome.map, outcome.val_loss
                groups.setdefault(others, []).append(result)
        pairs = [pair for group in groups.values() for pair in itertools.pairwise(group)]
        if pairs and all(a == b for a, b in pairs):
            idle.append(name)
    return idle


def conclusions(standings: Sequence[Standing], search: Search) -> list[str]:
    trials = [trial for standing in standings for trial in standing.trials]
    idle = (
        f"{name} changed neither the losses nor the scores: check that this cfg uses it."
        for name in idle_keys(trials, search)
    )
    return [verdict(standings, search.metric), *idle]
