"""Containers, SLURM, Colab and Windows, each imitated by what it shows a process."""

import math
import os
import socket
import sys

import pytest
from exports import write

from yolojax import extras
from yolojax.runtime import cgroups, compute, memory, nvidia
from yolojax.runtime.server import LOOPBACK, Address, serving

VERSION_2 = "0::/slurm/job/step", {
    "slurm/job/memory.max": "9000000",
    "slurm/job/memory.stat": "anon 2000000\nfile 5000000",
    "slurm/job/step/memory.max": "max",
    "slurm/cpu.max": "50000 100000",
    "slurm/job/step/cpu.max": "max 100000",
}  # fmt: skip
VERSION_1 = "5:memory:/job/step\n4:cpu,cpuacct:/job\n1:name=systemd:/", {
    "memory/job/memory.limit_in_bytes": "9000000",
    "memory/job/memory.stat": "total_rss 2000000",
    "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
    "cpu/job/cpu.cfs_quota_us": "50000\n",
    "cpu/job/cpu.cfs_period_us": "100000\n",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
}  # fmt: skip


@pytest.mark.parametrize(("membership", "files"), [VERSION_2, VERSION_1])
def test_a_limit_on_an_outer_group_counts(membership, files, tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    assert cgroups.free_bytes() == cgroups.cores() == math.inf
    for name, content in (files | {"cgroup": membership}).items():
        write(tmp_path / name, content)
    assert (memory.host_bytes(), compute.cores()) == (7_000_000, 1)


@pytest.mark.parametrize(
    ("visible", "each", "cards"),
    [
        ("3", "1", [0]),
        ("0", "", [0]),
        ("6,7", "a100:2", [0, 1]),
        ("0,1,2,3", "", [3]),
        ("", "", []),
    ],
)
def test_a_slurm_task_takes_only_cards_that_it_can_see(visible, each, cards, monkeypatch):
    job = {
        "NTASKS": "4",
        "PROCID": "3",
        "LOCALID": "3",
        "STEP_NODELIST": "a",
        "GPUS_PER_TASK": each,
    }
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert compute.slurm_cards() == cards


def test_windows_is_offered_wsl2_and_lines_that_its_shells_read(monkeypatch):
    monkeypatch.setattr(nvidia, "_extra", lambda: "cuda12")
    monkeypatch.setattr(os, "environ", {})
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        windows.setattr(sys, "executable", r"C:\v\python.exe")
        warning, line = str(nvidia.unused_card()), extras.pip_line("yolojax[onnx]")
    assert "WSL2" in warning and "cuda12" not in warning
    assert line == r'C:\v\python.exe -m pip install "yolojax[onnx]"'


def test_windows_gets_a_port_to_itself(monkeypatch):
    monkeypatch.setattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_KEEPALIVE, raising=False)
    options = []
    monkeypatch.setattr(socket.socket, "setsockopt", lambda _, __, name, ___: options.append(name))
    with serving(Address(LOOPBACK, 0), {}):
        assert options == [socket.SO_EXCLUSIVEADDRUSE]
