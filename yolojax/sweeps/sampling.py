"""Asking Optuna's sampler for a setting that has not been tried."""

import random
from collections.abc import Sequence

import optuna
from optuna import distributions
from optuna.trial import FrozenTrial, TrialState, create_trial

from yolojax.sweeps.ranking import Standing, sign
from yolojax.sweeps.search import Categorical, Dimension, Range, Search, Setting

RANDOM_AT_FIRST = 8  # settings, before TPE has enough to go on
MOST_REPEATS = 10  # of known settings in a row, after which the draws are random
MOST_DRAWS = 1000


def _distribution(dimension: Dimension) -> distributions.BaseDistribution:
    if isinstance(dimension, Categorical):
        return distributions.CategoricalDistribution(sorted(dimension.values))
    low, high, log, step = dimension.low, dimension.high, dimension.log, dimension.step
    if dimension.whole:
        return distributions.IntDistribution(int(low), int(high), log, int(step or 1))
    return distributions.FloatDistribution(low, high, log, step)


def _space(search: Search) -> dict[str, distributions.BaseDistribution]:
    return dict(zip(search.names, map(_distribution, search.dimensions), strict=True))


def as_optuna_trial(
    search: Search, setting: Setting, value: float | None = None, /, **attributes: object
) -> FrozenTrial:
    """A running one, unless it has a `value`."""
    params = {
        name: label if isinstance(each, Categorical) else (int if each.whole else float)(label)
        for name, each, label in zip(search.names, search.dimensions, setting, strict=True)
    }
    return create_trial(
        state=TrialState.RUNNING if value is None else TrialState.COMPLETE,
        value=value,
        params=params,
        distributions=_space(search),
        user_attrs=attributes,
    )


def sample_setting(search: Search, standings: Sequence[Standing], seed: int) -> Setting | None:
    """The sampler works on a study in memory, with a trial for each setting.

    So it learns from means over seeds, counts a pruned or failed setting as worse than any other,
    and leaves nothing in the store when it repeats itself or is killed.
    """
    seed = random.Random(f"{seed}/{len(standings)}").getrandbits(32)
    tpe = optuna.samplers.TPESampler(n_startup_trials=RANDOM_AT_FIRST, seed=seed)
    study = optuna.create_study(direction="maximize", sampler=tpe)
    merits = {s.setting: sign(search.metric) * s.mean for s in standings if s.mean is not None}
    worst = min(merits.values(), default=0) - 1
    for standing in standings:
        lost = any(trial.outcome.state in ("pruned", "failed") for trial in standing.trials)
        merit = worst if lost else merits.get(standing.setting)
        study.add_trial(as_optuna_trial(search, standing.setting, merit))
    known = {standing.setting for standing in standings}
    for draw in range(MOST_DRAWS):
        if draw == (0 if search.sampler == "random" else MOST_REPEATS):
            study.sampler = optuna.samplers.RandomSampler(seed)
        params = study.ask(_space(search)).params
        setting = tuple(
            each.label(params[name]) if isinstance(each, Range) else params[name]
            for name, each in zip(search.names, search.dimensions, strict=True)
        )
        if setting not in known:
            return setting
    return None
