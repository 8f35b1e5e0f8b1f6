"""NVIDIA's packages and cards as users have them, imitated by what pip and `nvidia-smi` report."""

import json
import os
import re

import pytest
from helpers import ROOT, TRAIN, refuse, succeed

import yolojax
from yolojax.runtime import nvidia, step_cache
from yolojax.runtime.devices import Machine

JAX = {"jax": "0.10.2", "jaxlib": "0.10.2"}
CUDA_12 = {"jax-cuda12-plugin": "0.10.2", "nvidia-cudnn-cu12": "9.19.0.56"}
CUDA_13 = {"jax-cuda13-plugin": "0.10.2", "nvidia-cudnn-cu13": "9.19.0.56"}
T4, OLD_DRIVER, V100 = "580.82.07, 7.5", "550.54.15, 7.5", "580.82.07, 7.0"
OLD_CUDNN = "'nvidia-cudnn-cu12>=9.10.2,<9.11'"


@pytest.fixture
def having(monkeypatch):
    def install(packages, card):
        monkeypatch.setattr(nvidia, "_version", (JAX | packages).get)
        monkeypatch.setattr(nvidia, "_smi_report", lambda: card)
        monkeypatch.delenv("JAX_PLATFORMS", raising=False)

    return install


@pytest.mark.parametrize(
    ("packages", "card", "phrases"),
    [
        (CUDA_12 | CUDA_13, T4, ["at random", "uninstall --yes jax-cuda12-plugin", "jax[cuda13]"]),
        (CUDA_12 | CUDA_13, OLD_DRIVER, ["uninstall --yes jax-cuda13-plugin", "jax[cuda12]"]),
        (CUDA_13 | {"jax-cuda13-plugin": "0.7.2"}, T4, ["0.7.2", "'jax[cuda13]==0.10.2'"]),
        (CUDA_12, V100, ["cuDNN 9.19.0.56 cannot run", f"pip install {OLD_CUDNN}"]),
        (CUDA_13, V100, ["CUDA 13 cannot run", "jax[cuda12]", OLD_CUDNN]),
    ],
)
def test_a_conflict_comes_with_the_line_that_mends_it(packages, card, phrases, having):
    having(packages, card)
    (conflict,) = nvidia.conflicts()
    assert conflict.severity == "error"
    assert [phrase for phrase in phrases if phrase not in str(conflict)] == []


@pytest.mark.parametrize(
    ("packages", "card"),
    [
        (CUDA_13, T4),
        (CUDA_12, T4),
        (CUDA_12 | {"nvidia-cudnn-cu12": "9.10.2.21"}, V100),
        (CUDA_12 | CUDA_13, ""),
    ],
)
def test_a_sound_installation_has_none(packages, card, having):
    having(packages, card)
    assert nvidia.conflicts() == []


@pytest.mark.parametrize(
    ("packages", "phrase"), [({}, "sees only the CPU"), (CUDA_12 | CUDA_13, "at random")]
)
def test_python_warns_as_the_commands_do(packages, phrase, having, project, caplog):
    having(packages, T4)
    assert phrase in succeed(*TRAIN).err
    yolojax.load("net.cfg", "backup/net_final.weights")
    assert phrase in caplog.text


def test_a_card_that_cudnn_has_dropped_is_refused_before_compiling(having, project, monkeypatch):
    having(CUDA_12, V100)
    monkeypatch.setattr(Machine, "on_cpu", False)
    monkeypatch.setattr(Machine, "capability", 7.0)
    message = refuse(*TRAIN)
    assert OLD_CUDNN in message and "Compiling" not in message
    with pytest.raises(yolojax.InputError, match=re.escape(OLD_CUDNN)):
        yolojax.train("net.cfg", "obj.data")


def test_another_cudnn_or_plugin_does_not_get_the_cached_step(having):
    keys = set()
    for change in ({}, {}, {"nvidia-cudnn-cu12": "9.10.2"}, {"jax-cuda12-plugin": "0.10.3"}):
        having(CUDA_12 | change, T4)
        keys.add(step_cache.key_for("a step", []))
    assert len(keys) == 3


@pytest.mark.parametrize(
    ("installed", "extras"),
    [
        ([], "onnx"),
        (["jax-cuda12-plugin"], "onnx,cuda12"),
        (["jax_cuda13_plugin"], "onnx,cuda13"),
    ],
)
def test_the_notebook_upgrades_the_plugin_that_is_there(installed, extras, tmp_path, monkeypatch):
    for name in installed:
        folder = tmp_path / f"{name.replace('-', '_')}-0.7.2.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 0.7.2\n")
    cell = json.loads((ROOT / "examples/colab.ipynb").read_text())["cells"][1]["source"]
    source = re.sub(r"%pip install --quiet (.*)", r"target = f\1", "".join(cell))
    names = {}
    with monkeypatch.context() as bare:
        bare.setattr("sys.path", [os.fspath(tmp_path)])
        exec(source, names)
    assert names["target"].endswith(f"[{extras}]")
