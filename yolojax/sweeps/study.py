"""A sweep's trials in its Optuna study: taking one, pruning it, and recording how it ended.

A worker holds a file lock for as long as it runs a trial. A running trial whose lock is free has
therefore lost its worker, and can be taken up at once.
"""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import asdict, replace

import filelock
import optuna
from optuna.trial import FrozenTrial, TrialState

from yolojax.sweeps.plan import Sweep
from yolojax.sweeps.ranking import Trial, TrialResult, rank
from yolojax.sweeps.sampling import as_optuna_trial, sample_setting
from yolojax.sweeps.search import Setting
from yolojax.sweeps.store import Store, lock_on

FINISHED_BEFORE_PRUNING = 3  # settings
UNPRUNED_SHARE = 1 / 3  # of a trial's iterations: early scores say little

_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Study:
    def __init__(self, sweep: Sweep) -> None:
        self.search, self.store = sweep.search, Store(sweep)
        sources = sweep.training.sources
        sources = replace(sources, overrides=(*self.store.overrides, *sources.overrides))
        self.sweep = replace(sweep, training=replace(sweep.training, sources=sources))
        self._study, self._storage = self.store.study, self.store.storage
        with self.store.locked():
            self._study_id = self._storage.get_study_id_from_name(self._study.study_name)
            for trial in self.foreign() if sweep.take_over else ():
                self._storage.set_trial_user_attr(self._id(trial.number), "home", self.store.home)

    def trials(self) -> list[Trial]:
        """Workers that share no folder can add the same trial at once. The first one counts."""
        found: dict[object, Trial] = {}
        with self.store.locked():
            for trial in map(self._read, self._study.get_trials(deepcopy=False)):
                found.setdefault((trial.setting, trial.seed), trial)
        return list(found.values())

    def foreign(self) -> list[Trial]:
        """Unfinished trials in other folders, whose locks cannot be seen from here."""
        with self.store.locked():
            return [trial for trial in self._unfinished() if not self._is_local(trial)]

    @contextlib.contextmanager
    def next_trial(self) -> Iterator[Trial | None]:
        """A trial that is this worker's alone within the block, or None if none is left."""
        with contextlib.ExitStack() as held:
            with self.store.locked():
                local = filter(self._is_local, self._unfinished())
                trial = next((each for each in local if self._hold(each, held)), None)
                while not trial and (wanted := self._wanted()):
                    trial = self._add(*wanted, held)
            yield trial

    def should_prune(self, trial: Trial, iteration: int, value: float, last: int) -> bool:
        """Only a setting's first seed is ever pruned, so that no mean is of lucky seeds alone."""
        if not self.search.prunes:
            return False
        pruner = optuna.pruners.MedianPruner(
            FINISHED_BEFORE_PRUNING * self.search.seeds, int(UNPRUNED_SHARE * last)
        )
        with self.store.locked():
            self._storage.set_trial_intermediate_value(self._id(trial.number), iteration, value)
            stored = self._stored(trial)
            return trial.seed == self.sweep.seeds[0] and bool(pruner.prune(self._study, stored))

    def record(self, trial: Trial, outcome: TrialResult) -> None:
        """An unfinished outcome keeps the trial's place, and the time spent on it."""
        with self.store.locked():
            if self._stored(trial).state.is_finished():
                return  # by a worker that was told to take it over
            self._storage.set_trial_user_attr(self._id(trial.number), "outcome", asdict(outcome))
            if outcome.state in _STATES:
                value = outcome.value if outcome.state == "finished" else None
                self._study.tell(trial.number, value, _STATES[outcome.state])

    def _wanted(self) -> tuple[Setting, int] | None:
        """A seed that a setting still lacks, or else a new setting."""
        search, seeds, trials = self.search, self.sweep.seeds, self.trials()
        present = {(trial.setting, trial.seed) for trial in trials}
        firsts = [trial for trial in trials if trial.seed == seeds[0]]
        for first in firsts:
            state = first.outcome.state
            if state == "pruned" or (search.prunes and state != "finished"):
                continue
            for seed in seeds:
                if (first.setting, seed) not in present:
                    return first.setting, seed
        minutes = sum(trial.outcome.seconds for trial in trials) / 60
        if len(firsts) >= search.most_settings or (search.minutes and minutes >= search.minutes):
            return None
        if search.is_grid:
            setting = next((s for s in search.grid() if (s, seeds[0]) not in present), None)
        else:
            setting = sample_setting(search, rank(trials, search), seeds[0])
        return (setting, seeds[0]) if setting else None

    def _add(self, setting: Setting, seed: int, held: contextlib.ExitStack) -> Trial | None:
        """In one write, so that a kill leaves the whole trial or none of it."""
        token, labels = uuid.uuid4().hex, dict(zip(self.search.names, setting, strict=True))
        about = {"setting": labels, "seed": seed, "home": self.store.home, "token": token}
        self._study.add_trial(as_optuna_trial(self.search, setting, None, **about))
        stored = self._study.get_trials(deepcopy=False)
        trial = self._read(next(each for each in stored if each.user_attrs["token"] == token))
        if trial.number not in (each.number for each in self.trials()):
            self.record(trial, TrialResult(state="failed", cause="another worker added it first"))
            return None
        return trial if self._hold(trial, held) else None

    def _hold(self, trial: Trial, held: contextlib.ExitStack) -> bool:
        folder = self.sweep.out / trial.folder
        folder.mkdir(exist_ok=True)
        lock = lock_on(folder / ".worker-lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            return False
        held.callback(lock.release)
        return True

    def _read(self, stored: FrozenTrial) -> Trial:
        about = stored.user_attrs
        outcome = TrialResult(**about.get("outcome", {}))
        if not stored.state.is_finished():
            outcome = replace(outcome, state="unfinished")
        setting = tuple(about["setting"][name] for name in self.search.names)
        return Trial(stored.number, setting, about["seed"], outcome)

    def _unfinished(self) -> list[Trial]:
        return [trial for trial in self.trials() if trial.outcome.state == "unfinished"]

    def _is_local(self, trial: Trial) -> bool:
        return bool(self._stored(trial).user_attrs["home"] == self.store.home)

    def _stored(self, trial: Trial) -> FrozenTrial:
        return self._storage.get_trial(self._id(trial.number))

    def _id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, number)
