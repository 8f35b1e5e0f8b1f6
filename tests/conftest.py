import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from jaxtyping import install_import_hook

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile the package again
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
# Most tests run a small network briefly, so optimising its machine code would take longest.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# The shapes in the annotations are checked here, and cost users nothing.
install_import_hook(["yolojax.ops", "yolojax.heads"], "beartype.beartype")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One cache for the tests and the commands that they start, apart from the user's."""
    import jax

    root = tmp_path_factory.getbasetemp()
    folder = str((root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    jax.config.update("jax_compilation_cache_dir", folder)


@pytest.fixture(scope="session", autouse=True)
def no_real_downloads(tmp_path_factory):
    """The tests and their commands see an empty folder as the mirror, and a cache of their own."""
    os.environ["YOLOJAX_MIRROR"] = tmp_path_factory.mktemp("mirror").as_uri()
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("YOLOJAX_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "reference").is_dir():
        from helpers import missing

        missing(f"Darknet's cfgs, models and data are not at {folder}; set YOLOJAX_SHARED")
    return folder.resolve()


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory holds `net.cfg`, `obj.data` and 24 + 6 labelled images."""
    from helpers import write_project

    monkeypatch.chdir(tmp_path)
    write_project()
    return tmp_path


@pytest.fixture
def class_project(tmp_path, monkeypatch):
    """The working directory holds a classifier's `net.cfg`, `obj.data` and 24 + 12 images."""
    from classes import write_classifier_project

    monkeypatch.chdir(tmp_path)
    write_classifier_project()
    return tmp_path


@pytest.fixture
def bccd(shared, tmp_path, monkeypatch):
    shutil.copytree(shared / "data/bccd", tmp_path / "bccd", copy_function=shutil.copyfile)
    (tmp_path / "bccd").chmod(0o755)
    monkeypatch.chdir(tmp_path / "bccd")
    return tmp_path / "bccd"


@pytest.fixture
def fixed(project):
    """`fixed.weights` finds a 3×3 square of score 0.8 in each of the 64 cells of any image."""
    import numpy as np

    from yolojax.cfg.build import read_cfg
    from yolojax.formats.weights import Weights, initial_arrays, write_weights

    arrays = {
        name: 0 * array for name, array in initial_arrays(read_cfg("net.cfg").network, 0).items()
    }
    arrays["3.bias"][2:] = [np.log(0.5), np.log(0.5), 30, -30, np.log(4), -30, *[-30] * 8]
    write_weights(Path("fixed.weights"), Weights(arrays))


@pytest.fixture
def at_iteration(monkeypatch):
    """Runs an action once, just after that iteration is reported."""
    from yolojax.cli.console import Console

    actions, report = {}, Console.iteration

    def iteration(self, figures):
        report(self, figures)
        actions.pop(figures.iteration, lambda: None)()

    monkeypatch.setattr(Console, "iteration", iteration)
    return actions.__setitem__


@pytest.fixture
def stop_at(at_iteration):
    from helpers import TRAIN, run

    def stop(iteration, *flags, number=signal.SIGTERM):
        at_iteration(iteration, lambda: signal.raise_signal(number))
        result = run(*TRAIN, *flags)
        assert result.code == 128 + number, result.err
        return result

    return stop


@pytest.fixture
def optimised(monkeypatch):
    """The steps are compiled as they are for users: for long work, and to compare with Darknet."""
    from yolojax.runtime import compiling

    monkeypatch.setenv("XLA_FLAGS", "")  # for the commands that the test starts
    usual, full = compiling.compiler_options, {"xla_backend_optimization_level": 1}
    monkeypatch.setattr(compiling, "compiler_options", lambda model: usual(model) | full)


@pytest.fixture
def prompt_saves(monkeypatch):
    """Each write is finished before training goes on, so that no periodic save is skipped."""
    from yolojax.runtime.background import BackgroundWorker

    submit = BackgroundWorker.submit
    monkeypatch.setattr(
        BackgroundWorker, "submit", lambda self, *a, **k: (submit(self, *a, **k), self.wait())
    )
