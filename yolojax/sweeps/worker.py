"""One worker of a sweep: it runs trials until none is left, and keeps the results current."""

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from yolojax.display.listener import Listener
from yolojax.formats import kinds
from yolojax.formats.outputs import write_text
from yolojax.project.run_files import RunFiles
from yolojax.sweeps.page import sweep_page
from yolojax.sweeps.ranking import Standing, Trial, TrialResult, rank
from yolojax.sweeps.results import best_trial, figure, findings, progress, results_csv
from yolojax.sweeps.store import BEST_CFG, PAGE, RESULTS
from yolojax.sweeps.study import Study

if TYPE_CHECKING:
    from yolojax.runtime.devices import Machine

SECONDS_PER_PAGE = 10.0


class Worker:
    def __init__(self, study: Study, listener: Listener) -> None:
        self.study, self.sweep, self.search = study, study.sweep, study.search
        self.listener = listener
        self._paged_at = -math.inf

    def work(self, start_jax: Callable[[], "Machine"]) -> None:
        """JAX is loaded only if there is a trial to run."""
        runner = None
        while True:
            with self.study.next_trial() as trial:
                if trial is None:
                    return
                if runner is None:
                    from yolojax.sweeps.trial import Runner

                    runner = Runner(self.study, start_jax(), self.listener)
                self._announce(trial)
                self._conclude(trial, runner.run(trial))
            runner.stop.check()
            self.publish(with_page=time.monotonic() - self._paged_at > SECONDS_PER_PAGE)

    def publish(self, *, with_page: bool = True, is_over: bool = False) -> list[Standing]:
        """Write the results of all workers so far."""
        out = self.sweep.out
        with self.study.store.locked():
            standings = rank(self.study.trials(), self.search)
            write_text(out / RESULTS, results_csv(standings, self.search), kinds.SWEEP_RESULTS)
            if standings and standings[0].values:
                self._write_best(standings)
            if with_page:
                result = findings(standings, self.sweep, is_over=is_over)
                page = sweep_page(out.resolve().name, standings, self.search, result)
                write_text(out / PAGE, page, kinds.PAGE)
                self._paged_at = time.monotonic()
        return standings

    def _write_best(self, standings: list[Standing]) -> None:
        text = self._cfg_text(best_trial(standings[0], self.search))
        path = self.sweep.out / BEST_CFG
        earlier = path.read_text("utf-8", "surrogateescape") if path.is_file() else None
        if earlier != text:
            # Whichever trial led before is probably near the top still.
            texts = (self._cfg_text(trial) for each in standings for trial in each.finished)
            ours = [earlier] if earlier and earlier in texts else []
            write_text(path, text, kinds.unedited(ours))

    def _cfg_text(self, trial: Trial) -> str:
        own = RunFiles.found_in(self.sweep.out / trial.folder)
        if own:
            return own.effective_cfg.read_text("utf-8", "surrogateescape")
        # It was trained in another folder, or its files were deleted to make room.
        return self.sweep.plan(trial, Listener(), resume=False).cfg.effective_text()

    def _announce(self, trial: Trial) -> None:
        count = f"{progress(self.study.trials(), self.search)} done"
        again = RunFiles.found_in(self.sweep.out / trial.folder)
        self.listener.note(
            f"Trial {trial.number} {'is taken up again' if again else 'starts'} ({count}):"
            f" {self.search.describe(trial.setting)}, seed {trial.seed}"
        )

    def _conclude(self, trial: Trial, outcome: TrialResult) -> None:
        result = outcome.cause or f"{self.search.metric_name} {figure(outcome.value)}"
        self.listener.note(
            f"Trial {trial.number} {outcome.state} at iteration {outcome.iterations},"
            f" after {outcome.seconds:.0f} s: {result}"
        )
