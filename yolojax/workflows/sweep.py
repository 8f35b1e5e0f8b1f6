"""Training many settings of a cfg in one process, and ranking them."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from yolojax.diagnostics import InputError, Location, refusal
from yolojax.display.listener import Listener, NoRepeats
from yolojax.formats.tables import aligned
from yolojax.project.sources import Reading
from yolojax.runtime.startup import starter
from yolojax.signals import Interrupted
from yolojax.sweeps.plan import Sweep, check_sweep
from yolojax.sweeps.results import findings, ranking, tally
from yolojax.sweeps.search import Search, choices, parse_grid
from yolojax.sweeps.search_file import read_search
from yolojax.workflows.arguments import NET_KEYS, Given, overrides_from
from yolojax.workflows.train import training_options

ROWS_SHOWN = 30


@dataclass(frozen=True)
class SweepResult:
    """A sweep, as far as this worker has seen it.

    Attributes:
        ranking: For each setting, best first: its `setting`, the `mean` of its metric, the `spread`
            over its seeds, and the `folders` of its trials.
        cfg: The best setting's cfg.
        results: The CSV with a row for each trial.
        page: The web page.
    """

    ranking: list[dict[str, Any]]
    cfg: Path
    results: Path
    page: Path


def sweep(given: Given, listener: Listener) -> SweepResult:
    """`cfg` and `grid` are lists, with an entry for each use of the flag."""
    once = NoRepeats(listener)
    plan = check_sweep(_sweep_from(given, listener), once)
    from yolojax.sweeps.store import BEST_CFG, PAGE, RESULTS
    from yolojax.sweeps.study import Study
    from yolojax.sweeps.worker import Worker

    study = Study(plan)
    worker = Worker(study, once)
    try:
        worker.work(starter(plan.training.compute, listener, training=True))
    except (Interrupted, KeyboardInterrupt, InputError):
        with contextlib.suppress(OSError, InputError):  # the first error is the one to report
            worker.publish()
        listener.note("The sweep has stopped. To continue, run the same command again")
        raise
    standings, out = worker.publish(is_over=True), plan.out
    trials = [trial for standing in standings for trial in standing.trials]
    listener.say(
        f"{aligned(ranking(standings[:ROWS_SHOWN], plan.search))}\n\nTrials: {tally(trials)}."
    )
    if all(trial.outcome.state == "failed" for trial in trials):
        raise refusal(
            str(out / RESULTS), f"every trial failed; the first: {trials[0].outcome.cause}"
        )
    listener.say("\n".join(findings(standings, plan, is_over=True)))
    listener.say(f"See {out / PAGE} and {out / RESULTS}")
    if any(trial.outcome.state == "unfinished" for trial in trials):
        listener.note("Other workers hold the unfinished trials. The last writes the full results")
    foreign = ", ".join(trial.folder for trial in study.foreign())
    if foreign:
        advice = "If their workers are gone for good, pass --take-over"
        listener.note(f"Unfinished in other folders: {foreign}. {advice}")
    rows = [
        {"setting": plan.search.assignments(each.setting), "mean": each.mean, "spread": each.spread,
         "folders": [out / trial.folder for trial in each.trials]}
        for each in standings
    ]  # fmt: skip
    return SweepResult(rows, out / BEST_CFG, out / RESULTS, out / PAGE)


def _sweep_from(given: Given, listener: Listener) -> Sweep:
    cfgs = given["cfg"]
    if not (given["grid"] or given["search"] or len(cfgs) > 1):
        raise refusal("--grid", "there is nothing to sweep", "pass --grid KEY=A,B or --search FILE")
    search = _search_from(given, Reading(listener))
    if not cfgs and "cfg" not in search.keys:
        raise refusal("--cfg", "--cfg is required, unless cfg is among the keys to sweep")
    if given["seed"] + search.seeds > 2**31:
        raise refusal("--seed", "the last of the seeds would be too large", "lower --seed")
    training = training_options({**given, "cfg": next(iter(cfgs), None)})
    return Sweep(search, training, Path(given["out"]), given["storage"], given["take_over"])


def _search_from(given: Given, reading: Reading) -> Search:
    """Arguments have the last word over the file."""
    problems, search, cfgs = reading.problems, Search(), given["cfg"]
    if given["search"]:
        with problems.collecting():
            search = read_search(given["search"], problems)
    dimensions = list(search.dimensions)
    if len(cfgs) > 1:
        dimensions.append(choices(("cfg",), [[cfg] for cfg in cfgs], Location("--cfg"), problems))
    for text in given["grid"]:
        with problems.collecting():
            dimensions.append(parse_grid(text, problems))
    problems.raise_if_failed()
    search = search.ranked_by(given["metric"]) if given["metric"] else search
    budget = {k: given[k] for k in ("trials", "minutes", "seeds", "prune") if given[k] is not None}
    search = replace(search, dimensions=tuple(dimensions), **budget)
    search.check(problems)
    fixed = {text.partition("=")[0].strip(): f"--set {text}" for text in overrides_from(given)}
    fixed |= {f"net.{k}": f"--{k.replace('_', '-')}" for k in NET_KEYS if given.get(k)}
    named = {"cfg": len(cfgs) == 1, "weights": given["weights"]}
    fixed |= {key: f"--{key}" for key in named if named[key]}
    for key in fixed.keys() & search.keys:
        problems.warn(Location(fixed[key]), f"{key} is swept, so this is not used", "remove it")
    reading.conclude()
    return search
