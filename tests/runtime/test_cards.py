"""The defaults on a GPU, as far as stand-ins for one can show them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import CFG, TRAIN, network_of, succeed
from sweeping import SWEEP, grids

from yolojax.display.listener import Listener
from yolojax.formats.checkpoint import read_checkpoint
from yolojax.model import Detector
from yolojax.runtime import allocator, compiling, devices, memory, nvidia, process
from yolojax.runtime.compute import Compute
from yolojax.runtime.devices import Machine

GIB = 2**30


@pytest.mark.parametrize(
    ("platform", "kind", "capability", "precision", "loader"),
    [
        ("cpu", "cpu", "", "float32", "host"),
        ("gpu", "NVIDIA GeForce GTX 1080 Ti", "6.1", "float32", "device"),
        ("gpu", "Tesla V100-SXM2-16GB", "7.0", "float16", "device"),
        ("gpu", "Tesla T4", "7.5", "float16", "device"),
        ("gpu", "NVIDIA GeForce GTX 1660 SUPER", "7.5", "float32", "device"),
        ("gpu", "Quadro T1000 with Max-Q Design", "7.5", "float32", "device"),
        ("gpu", "NVIDIA T600", "7.5", "float32", "device"),
        ("gpu", "NVIDIA A100-SXM4-40GB", "8.0", "bfloat16", "device"),
        ("gpu", "NVIDIA GeForce RTX 5090", "12.0", "bfloat16", "device"),
        ("gpu", "AMD Instinct MI300X", "gfx942", "bfloat16", "device"),
    ],
)
def test_what_auto_means(platform, kind, capability, precision, loader):
    card = SimpleNamespace(
        platform=platform, device_kind=kind, compute_capability=capability, process_index=0
    )
    machine = Machine.of(Compute((card,)))
    assert (machine.precision, machine.loader) == ("float32", loader)
    assert machine.for_training("auto").precision == precision
    assert ("TF32" in machine.describe_precision()) == (capability in ("8.0", "12.0"))


def test_a_sweep_goes_on_in_the_precision_that_it_was_given(project):
    command = *SWEEP, *grids("net.momentum=.8")
    succeed(*command, "--precision", "bfloat16")
    succeed(*command, "--seeds", 2)
    assert read_checkpoint(Path("out/trial-001/net_checkpoint.npz")).origin.precision == "bfloat16"


@pytest.mark.parametrize("usual", [True, False])
def test_the_flags_for_determinism_and_tf32_reach_the_compiler(usual):
    class Step:
        __name__ = "step"

        def lower(self, *_):
            matmuls = jax.config.jax_default_matmul_precision
            return SimpleNamespace(compile=lambda options: (matmuls, options))

    machine = Machine.of(Compute(tf32=usual, deterministic=usual))
    given = compiling.begin(machine, Step(), Detector(network_of(CFG).graph, "gpu")).result(
        Listener(), ""
    )
    options = {
        "xla_gpu_exclude_nondeterministic_ops": True,
        "xla_gpu_per_fusion_autotune_cache_dir": "",
    }
    assert given == ((None, options) if usual else ("highest", {}))


def test_an_option_that_xla_has_dropped_is_left_out(monkeypatch):
    monkeypatch.setitem(compiling._DETERMINISTIC, "xla_gpu_since_removed", True)
    options = dict(compiling._options.__wrapped__("gpu"))
    assert "xla_gpu_exclude_nondeterministic_ops" in options
    assert "xla_gpu_since_removed" not in options


@pytest.fixture
def on_a_card(monkeypatch):
    """Gives the names of the CPU's settings that were made."""
    made = []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(allocator, "may_have_an_accelerator", lambda: True)
    monkeypatch.setattr(allocator, "_set", lambda *_: made.append("malloc"))
    monkeypatch.setattr(Machine, "on_cpu", False)
    return made


@pytest.mark.parametrize(
    ("training", "free", "total", "taken"),
    [(True, 15, 15, 13.5), (True, 80, 80, 76), (True, 20, 80, 16), (False, 1.25, 15, 1)],
)
def test_training_takes_what_is_free_and_scoring_takes_what_it_needs(
    training, free, total, taken, on_a_card, monkeypatch
):
    monkeypatch.setattr(nvidia, "card_memory", lambda _: (free * GIB, total * GIB))
    process.prepare_process(Compute(), training=training)
    assert float(os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"]) * total == pytest.approx(
        taken, abs=0.01
    )
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == str(training).lower()
    assert not on_a_card


def test_an_integrated_card_is_not_filled_at_the_start(on_a_card, monkeypatch):
    monkeypatch.setattr(nvidia, "card_memory", lambda _: (2 * GIB, 64 * GIB))
    monkeypatch.setattr(nvidia, "is_integrated", lambda _: True)
    monkeypatch.setattr(memory, "host_bytes", lambda: 36 * GIB)  # with the page cache
    process.prepare_process(Compute(), training=True)
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert float(os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"]) == 32 / 64


@pytest.mark.parametrize(
    ("kernel", "chosen"), [("6.6.87.2-microsoft-standard-WSL2", "cuda_async"), ("6.8.0", None)]
)
def test_wsl2_gets_an_allocator_that_can_give_large_blocks(kernel, chosen, on_a_card, monkeypatch):
    monkeypatch.setattr(process.platform, "release", lambda: kernel)
    process.prepare_process(Compute(), training=True)
    assert os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR") == chosen


@pytest.mark.parametrize(
    ("statistics", "free"),
    [
        (None, 3),  # the platform allocator
        ({"bytes_limit": 16, "bytes_in_use": 1, "pool_bytes": 2}, 4),  # others hold the rest
        ({"bytes_limit": 12, "bytes_in_use": 1, "pool_bytes": 12}, 11),  # taken at the start
    ],
)
def test_free_memory_is_bounded_by_the_cards_own_figure(statistics, free, monkeypatch):
    monkeypatch.setattr(nvidia, "card_memory", lambda _: (3, 16))
    card = SimpleNamespace(
        platform="gpu", local_hardware_id=0, process_index=0, memory_stats=lambda: statistics
    )
    assert memory.available_bytes(Machine((card,))) == free


def test_the_users_own_memory_setting_stays(on_a_card):
    os.environ["XLA_CLIENT_MEM_FRACTION"] = ".3"
    process.prepare_process(Compute(), training=True)
    assert [name for name in os.environ if name.startswith("XLA")] == ["XLA_CLIENT_MEM_FRACTION"]


DRIVER = """
#include <stddef.h>
static int card;
int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *found, int number) { *found = number; return number > 1; }
int cuDevicePrimaryCtxRetain(void **context, int n) { card = n; *context = &card; return 0; }
int cuCtxPushCurrent_v2(void *context) { return context != &card; }
int cuMemGetInfo_v2(size_t *free, size_t *total) {
    *free = (5ul + card) << 30; *total = 16ul << 30; return 0;
}
int cuDeviceGetAttribute(int *value, int name, int n) { *value = name == 18 && n; return 0; }
int cuCtxPopCurrent_v2(void **context) { return 0; }
int cuDevicePrimaryCtxRelease_v2(int number) { return 0; }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in for the driver needs a C compiler")
def test_the_driver_is_asked_for_a_cards_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(nvidia, "DRIVER_LIBRARY", library := str(tmp_path / "driver.so"))
    assert nvidia.card_memory(0) is None
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=DRIVER.encode(), check=True
    )
    assert list(map(nvidia.card_memory, (1, 2))) == [(6 * GIB, 16 * GIB), None]
    assert list(map(nvidia.is_integrated, (0, 1, 2))) == [False, True, False]


@pytest.mark.long
def test_a_run_takes_the_whole_path_of_a_card(project, stop_at, monkeypatch):
    """The GPU's operations, precision, loader, queue and saves, on a CPU that poses as a card."""
    monkeypatch.setattr(Machine, "on_cpu", False)
    monkeypatch.setattr(devices, "lowering_for", lambda *_: "gpu")
    monkeypatch.setattr(devices, "fastest_precision", lambda _: "float16")
    flags = "--loader", "device", "--map-every", 10, "--set", "net.max_batches=30", "--resume"
    message = succeed(*TRAIN, *flags, "--backup", "undisturbed").err
    assert "Training in float16, with 2 mini-batches together" in message
    stop_at(12, *flags)
    succeed(*TRAIN, *flags)
    ends = [read_checkpoint(Path(each, "net_checkpoint.npz")) for each in ("backup", "undisturbed")]
    np.testing.assert_equal(*(vars(each) for each in ends))
    assert ends[0].optimizer["loss_scale/streak"] > 0


def test_xlas_own_log_is_off_before_jax_loads(project):
    script = (
        "import os, sys; from yolojax.cli.main import main; main(['check', '--cfg', 'net.cfg'])\n"
    )
    script += "import jax; sys.exit(int(os.environ['TF_CPP_MIN_LOG_LEVEL']))"
    bare = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    assert (
        subprocess.run([sys.executable, "-c", script], env=bare, capture_output=True).returncode
        == 3
    )
