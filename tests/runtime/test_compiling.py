import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import CFG, TRAIN, network_of, sets, succeed

from yolojax.cli import console
from yolojax.display.listener import Listener
from yolojax.runtime import compiling, memory, step_cache
from yolojax.runtime.compilations import Compilation, Lookahead
from yolojax.runtime.compute import Compute
from yolojax.runtime.devices import Machine
from yolojax.signals import Interrupted, stop_requests
from yolojax.training.trainer import Trainer


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Doubles ones as a new process would, and says whether that took any tracing."""
    monkeypatch.setattr(step_cache, "_folder", lambda: tmp_path)

    def start(length=3, cfg=CFG, **changes):
        machine, traced = replace(Machine.of(Compute()), **changes), []

        def double(model, x):
            traced.append(True)
            return 2 * x

        monkeypatch.setattr(compiling, "_recent", {})
        ones, model = machine.replicate(np.ones(length)), machine.model(network_of(cfg).graph)
        begun = compiling.begin(machine, jax.jit(double, static_argnums=0), model, ones)
        listener, notes = Listener(), []
        listener.note = notes.append
        assert begun.result(listener, "", note="slow")(ones).tolist() == [2] * length
        assert traced or not notes
        return bool(traced)

    return start


def test_a_warm_start_traces_nothing_unless_something_has_changed(restart, monkeypatch):
    assert [restart(), restart()] == [True, False]
    assert restart(length=4)
    assert restart(cfg=CFG.replace("leaky", "mish"))
    assert restart(tf32=False)
    assert restart(precision="bfloat16")
    assert restart(devices=(jax.devices()[1],))
    assert not restart(devices=(jax.devices()[1],))
    assert not restart()
    monkeypatch.setattr(step_cache, "_software", lambda: "another release")
    assert restart()


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, _: own[:-9],
        lambda own, _: own[:-1] + bytes([own[-1] ^ 1]),
        lambda *_: b"",
        lambda _, other: other,
    ],
)
def test_a_damaged_entry_is_made_again(damage, restart, tmp_path):
    restart()
    (own,) = tmp_path.iterdir()
    restart(length=4)
    (other,) = set(tmp_path.iterdir()) - {own}
    own.write_bytes(damage(own.read_bytes(), other.read_bytes()))
    assert [restart(), restart()] == [True, False]


def test_the_entry_that_was_used_longest_ago_makes_room(restart, tmp_path, monkeypatch):
    restart(3), restart(4)
    sizes = [path.stat().st_size for path in tmp_path.iterdir()]
    monkeypatch.setattr(step_cache, "MOST_BYTES", 1.25 * sum(sizes))
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1))
    (tmp_path / "notes.txt").write_text("not ours" * 10**4)
    assert [restart(3), restart(5)] == [False, True]
    assert [restart(3), restart(5), restart(4)] == [False, False, True]
    assert (tmp_path / "notes.txt").exists()


def test_a_step_that_jax_had_cached_is_not_stored_without_its_code(tmp_path, monkeypatch):
    monkeypatch.setattr(step_cache, "_folder", lambda: tmp_path)

    def compiled(factor):
        return jax.jit(lambda x: jax.numpy.sin(factor * x)).lower(np.ones(3)).compile()

    option = "jax_persistent_cache_min_compile_time_secs"
    usual = jax.config.values[option]
    jax.config.update(option, 0)
    try:
        compiled(2.5)
        step_cache.compile_and_store("known to JAX", lambda: compiled(2.5))
        for key in ("first", "second"):
            step_cache.compile_and_store(key, lambda: compiled(3.5))
    finally:
        jax.config.update(option, usual)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["first", "second"]
    step = step_cache.load("second", jax.devices()[:1])
    np.testing.assert_allclose(step(np.ones(3)), np.sin(3.5), rtol=1e-6)


def test_code_that_changed_after_the_process_began_is_not_cached(monkeypatch):
    assert step_cache._software.__wrapped__()
    monkeypatch.setattr(step_cache.psutil.Process, "create_time", lambda _: -1)
    assert not step_cache._software.__wrapped__()


def test_a_loaded_step_knows_the_memory_that_it_needs():
    lowered = jax.jit(lambda x: (x @ x.T).sum(0)).lower(np.ones((500, 2)))
    made = step_cache.compile_and_store("product", lowered.compile)
    loaded = step_cache.load("product", jax.devices()[:1])
    assert memory.scratch_bytes(loaded) == memory.scratch_bytes(made) >= 500 * 4


def test_a_gpus_timings_of_kernels_are_kept_in_the_cache_for_every_step(monkeypatch):
    from jax._src import compiler
    from jaxlib.xla_client import CompileOptions

    folders, usual = [], compiler.compile_or_get_cached

    def noting(*given, **named):
        # Its place among the arguments differs between JAX's versions.
        (options,) = (a for a in (*given, *named.values()) if isinstance(a, CompileOptions))
        debug = options.executable_build_options.debug_options
        folders.append(debug.xla_gpu_per_fusion_autotune_cache_dir)
        return usual(*given, **named)

    monkeypatch.setattr(compiler, "compile_or_get_cached", noting)
    for size in (7, 9):
        step_cache.compile_and_store("any", jax.jit(jax.numpy.cos).lower(np.ones(size)).compile)
    assert len(folders) == 2 and folders[0] == folders[1]
    assert os.path.dirname(folders[0]) == jax.config.values["jax_compilation_cache_dir"]


def test_a_cache_that_cannot_be_written_costs_only_time(restart, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(step_cache, "_folder", lambda: tmp_path / "file/steps")
    assert [restart(), restart()] == [True, True]


def test_a_signal_ends_the_wait_for_a_compilation():
    release = threading.Event()
    with stop_requests(), pytest.raises(Interrupted):
        signal.raise_signal(signal.SIGTERM)
        Compilation(lambda _: release.wait(60)).result(Listener(), "")
    release.set()


ENDLESS = """
import os, signal, threading
from yolojax.cli.main import command
from yolojax.runtime import compiling
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
compiling._obtain = lambda *_: (os.kill(os.getpid(), signal.SIGINT), threading.Event().wait())
command()
"""


def test_ctrl_c_ends_a_command_whose_compilation_never_would(project):
    done = subprocess.run([sys.executable, "-c", ENDLESS, *TRAIN], capture_output=True, timeout=120)
    assert done.returncode == 128 + signal.SIGINT
    assert done.stderr.endswith(b"Interrupted\n")


def test_a_long_wait_is_reported(capsys, monkeypatch):
    times = iter([0, 1, 31, 32, 61])
    monkeypatch.setattr(console, "time", type("Clock", (), {"monotonic": lambda: next(times)}))
    moments = console.Console().waiting("Compiling")
    for _ in range(4):
        next(moments)
    assert capsys.readouterr().err == "Compiling: 31 s so far\nCompiling: 61 s so far\n"


def test_nothing_is_compiled_ahead_without_the_memory_for_it():
    begun, asked = [], threading.Event()
    lookahead = Lookahead([lambda: begun.append(True)], asked.set, 1)
    assert asked.wait(60)
    lookahead.close()
    assert not begun


def test_the_next_size_is_compiled_while_the_first_one_trains(project, at_iteration, monkeypatch):
    asked, compilation, waited = threading.Event(), Trainer.compilation, []

    def noting(self, size):
        if size == (32, 32):
            asked.set()
        return compilation(self, size)

    monkeypatch.setattr(Trainer, "compilation", noting)
    at_iteration(1, lambda: waited.append(asked.wait(60)))
    succeed(*TRAIN, *sets("yolo.random=1", "net.max_batches=200"))
    assert waited == [True]
