"""What a run reads and builds before its first iteration, and what it says has changed."""

import collections
import shutil

import pytest
from helpers import TRAIN, edit, sets, succeed

from tests.support.helpers import refuse
from yolojax.cfg import build
from yolojax.formats import weights

pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.parametrize(
    ("flags", "builds"), [((), 1), (("--subdivisions", "auto"), 1), (("--recipe", "tuned"), 2)]
)
def test_the_cfg_is_built_once_per_change_and_the_weights_are_read_once(
    flags, builds, fixed, monkeypatch
):
    calls = collections.Counter()
    for module, name in ((build, "_detector"), (weights, "_fit")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, n=name, f=real: calls.update([n]) or f(*a))
    succeed(*TRAIN, "--weights", "fixed.weights", *flags)
    assert calls == {"_detector": builds, "_fit": 1}


def test_weights_that_learned_other_coordinates_are_refused():
    succeed(*TRAIN)
    shutil.copytree("backup", "first")
    edit("net.cfg", "linear\n[yolo]", "logistic\n[yolo]\nnew_coords=1")
    files = *TRAIN[1:], "--weights", "first/net_final.weights"
    assert "other new_coords" in refuse("eval", *files)


def test_respelling_a_value_or_writing_out_a_default_is_no_change(stop_at):
    stop_at(3)
    same = sets("net.learning_rate=1e-3", "net.momentum=.9", "yolo.scale_x_y=1")
    assert "warning" not in succeed(*TRAIN, "--resume", *same).err
