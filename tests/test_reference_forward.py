import pytest
from helpers import REFERENCE, ROOT, long_except
from networks import CLASSIFIERS, VARIED, check_forward

from yolojax.cfg.edits import read_edited_cfg
from yolojax.diagnostics import Problems

BUNDLED = ["yolov4-tiny", "yolov4-tiny-3l", "yolov3-tiny", "yolov7-tiny", "yolov4"]
VARIANTS = ["yolo-fastest-1.1", "yolov4-tiny-custom", "yolov3-tiny_3l", "yolov3-tiny-prn"]


@pytest.mark.parametrize("name", long_except(BUNDLED, "yolov4-tiny", "yolov7-tiny", "yolov3-tiny"))
@pytest.mark.usefixtures("optimised")
def test_bundled_cfg_computes_what_darknet_does(name, tmp_path):
    check_forward(ROOT / f"configs/{name}.cfg", REFERENCE / f"forward/{name}.npz", tmp_path)


@pytest.mark.parametrize("lowering", ["cpu", "planar", "gpu"])
def test_a_classifiers_layers_compute_what_darknets_do(lowering, tmp_path):
    cfg = CLASSIFIERS / "every-layer.cfg"
    check_forward(cfg, cfg.with_suffix(".npz"), tmp_path, lowering)


@pytest.mark.usefixtures("optimised")
def test_the_bundled_darknet19_computes_what_darknets_does(tmp_path):
    check_forward(ROOT / "configs/darknet19.cfg", CLASSIFIERS / "darknet19.npz", tmp_path)


def test_stock_operations_compute_what_darknet_does(tmp_path):
    check_forward(
        ROOT / "configs/yolov7-tiny.cfg", REFERENCE / "forward/yolov7-tiny.npz", tmp_path, "stock"
    )


@pytest.mark.parametrize("name", long_except(VARIED, "yolov2-voc"))
@pytest.mark.usefixtures("optimised")
def test_darknets_cfg_computes_what_darknet_does(name, shared, tmp_path):
    check_forward(shared / f"cfg/{name}.cfg", shared / f"reference/forward/{name}.npz", tmp_path)


@pytest.mark.parametrize("name", [*BUNDLED, *VARIANTS])
def test_bundled_cfg_is_the_same_network_as_its_namesake(name, shared):
    def meaning(path):
        network = read_edited_cfg(str(path), ["yolo.classes=80"], None, Problems())[0].network
        layers = [
            (type(n.layer), n.layer.sources(n.index), n.shape, settings(n.layer))
            for n in network.nodes()
        ]
        return layers, network.hyper, network.sampling, network.suppression, network.augmentation

    def settings(layer):
        """Without the keys that have two spellings: `pad=1` on a 1×1, relative references."""
        values = {k: v for k, v in vars(layer).items() if k not in ("pad", "layers", "from_")}
        return values, getattr(layer, "margin", None)

    assert meaning(ROOT / f"configs/{name}.cfg") == meaning(next(shared.glob(f"*/{name}.cfg")))
