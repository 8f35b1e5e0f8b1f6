"""`yolojax doctor`, on a CPU that runs a card's operations."""

import jax
import pytest
from helpers import run

from yolojax.ops import lowering
from yolojax.runtime import compiling, devices, nvidia, step_cache

AS_ON_A_CARD = "--loader", "device", "--together", 4


@pytest.fixture(autouse=True)
def card_operations(monkeypatch, tmp_path, optimised):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(devices, "lowering_for", lambda *_: "gpu")
    monkeypatch.setattr("yolojax.workflows.doctor.TIMED_ITERATIONS", 2)


@pytest.mark.long
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_sound_device_passes_and_no_file_is_left(precision, tmp_path):
    result = run("doctor", *AS_ON_A_CARD, "--precision", precision)
    assert (result.code, result.out.splitlines()[-1]) == (0, "Passed")
    assert f"{precision}, gpu operations, device loader, together 4" in result.out
    assert f"jax {jax.__version__}" in result.out and "images/s" in result.out
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_a_wrong_gradient_in_depthwise_layers_alone_fails(monkeypatch):
    ops = lowering.OPS["gpu"]

    def conv(x, kernel, window):
        if window.groups > 1:  # the same value, with half of the gradient
            kernel = (kernel + jax.lax.stop_gradient(kernel)) / 2
        return ops.conv(x, kernel, window)

    monkeypatch.setitem(lowering.OPS, "gpu", ops._replace(conv=conv))
    monkeypatch.setattr(step_cache, "key_for", lambda *_: None)
    monkeypatch.setattr(compiling, "_recent", {})
    jax.clear_caches()
    try:
        result = run("doctor", *AS_ON_A_CARD, "--precision", "bfloat16")
    finally:
        jax.clear_caches()
    assert result.code == 1
    assert "numbers are wrong, above all for 4.kernel" in result.out


def test_a_missing_device_fails_with_the_versions():
    result = run("doctor", "--devices", 7)
    assert result.code == 1
    assert "Device:   none" in result.out and "jaxlib" in result.out


def test_a_card_that_jax_does_not_see_fails_with_the_install_line(monkeypatch):
    monkeypatch.setattr(nvidia, "_smi_report", lambda: "580.82.07, 8.9")
    monkeypatch.setattr("yolojax.workflows.doctor._compare", lambda *_: None)
    monkeypatch.delenv("JAX_PLATFORMS")
    result = run("doctor")
    assert result.code == 1
    assert "driver 580.82.07" in result.out and "[cuda13]" in result.out
