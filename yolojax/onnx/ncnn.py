"""Converting an export for ncnn with pnnx, checking the result, and running it."""

import hashlib
import importlib.util
import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from yolojax.diagnostics import excerpt, refusal
from yolojax.formats import kinds
from yolojax.formats.outputs import may_replace, prepare_output, write_bytes, write_text
from yolojax.runtime.compute import cores

TOLERANCE, HALF_TOLERANCE = 0.01, 0.05  # in scores, and in fractions of the input
_LEAST_SCORE = 0.05  # of a slot whose box is compared


def is_ncnn(path: str | Path | None) -> bool:
    return str(path).lower().endswith(".param")


def files_of(param: Path) -> tuple[Path, Path, Path]:
    """The layers, their weights, and our metadata, for which ncnn has no place."""
    return param, param.with_suffix(".bin"), param.with_suffix(".json")


def prepare_files(param: Path) -> None:
    for path, kind in zip(files_of(param), _kinds(param), strict=True):
        prepare_output(path, kind)


def write_ncnn(
    param: Path, model: bytes, inputs: Iterable[np.ndarray], reference: Any, half: bool
) -> float:
    """Nothing is written unless ncnn agrees with the `reference` session on the `inputs`. Gives the
    largest difference."""
    facts = json.loads(reference.get_modelmeta().custom_metadata_map["yolojax"])
    facts["yolojax"]["precision"] = "float16" if half else "float32"
    with tempfile.TemporaryDirectory() as folder:
        made = _converted(model, facts["yolojax"], Path(folder), half)
        session = NcnnSession(made, [each.name for each in reference.get_outputs()])
        worst = max(_difference(reference, session, images) for images in inputs)
        if not worst <= (HALF_TOLERANCE if half else TOLERANCE):
            problem = f"the converted model's outputs differ from ours by {worst:.3g}"
            raise refusal(str(param), problem, "leave out --half" if half else "export as ONNX")
        contents = [path.read_bytes() for path in files_of(made)[:2]]
    facts["sha256"] = [hashlib.sha256(content).hexdigest() for content in contents]
    for path, content, kind in zip(files_of(param), contents, _kinds(param), strict=False):
        write_bytes(path, content, kind)
    write_text(files_of(param)[2], json.dumps(facts) + "\n", kinds.NCNN_FACTS)
    return worst


def check_files(param: Path) -> None:
    """ncnn runs any weights of the right length."""
    *paths, facts = files_of(param)
    known = facts.read_text()
    for path in filter(Path.is_file, paths):
        if hashlib.sha256(path.read_bytes()).hexdigest() not in known:
            problem = f"it is damaged, or is not from the same export as {facts.name}"
            raise refusal(str(path), problem, "copy all three files again")


def _kinds(param: Path) -> list[kinds.Kind]:
    """An earlier file is ours if the metadata beside it has its checksum."""
    *paths, facts = files_of(param)
    known = facts.read_text() if facts.is_file() and may_replace(facts, kinds.NCNN_FACTS) else ""
    contents = (path.read_bytes() for path in paths if known and path.is_file())
    ours = frozenset(each for each in contents if hashlib.sha256(each).hexdigest() in known)
    kind = kinds.Kind("an ncnn model that we exported", endings=(".param",), copies=ours)
    return [kind, kind, kinds.NCNN_FACTS]


def _converted(model: bytes, facts: dict[str, Any], folder: Path, half: bool) -> Path:
    """Its program is run, and not imported: the package's Python needs PyTorch."""
    package = importlib.util.find_spec("pnnx")
    program = shutil.which("pnnx", path=Path(str(package and package.origin)).parent)
    (folder / "model.onnx").write_bytes(model)
    shape = f"inputshape=[1,{facts['channels']},{facts['height']},{facts['width']}]"
    command = [str(program), "model.onnx", shape, f"fp16={half:d}"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode or not (made := folder / "model.ncnn.param").is_file():
        problem = f"pnnx cannot convert this network: {excerpt(done.stderr.strip()[-200:], 200)}"
        raise refusal("--format ncnn", problem, "export as ONNX")
    return made


def _difference(reference: Any, session: "NcnnSession", images: np.ndarray) -> float:
    ours, theirs = (each.run(None, {"images": images}) for each in (reference, session))
    if [each.size for each in ours] != [each.size for each in theirs]:
        return np.inf
    *boxes, scores = (np.abs(a - b.reshape(a.shape)) for a, b in zip(ours, theirs, strict=True))
    is_seen = ours[-1].max(-1) > min(_LEAST_SCORE, np.quantile(ours[-1].max(-1), 0.99))
    boxes = [(each / np.abs(ours[0]).clip(1))[is_seen] for each in boxes]
    return float(np.nan_to_num(np.max([x.max(initial=0) for x in (scores, *boxes)]), nan=np.inf))


class NcnnSession:
    """With those methods of ONNX Runtime's session that we use. It computes in float32."""

    def __init__(self, param: Path, outputs: list[str]) -> None:
        import ncnn

        self._net, self._outputs, self._mat = ncnn.Net(), outputs, ncnn.Mat
        options = self._net.opt
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        options.use_bf16_storage, options.num_threads = False, cores()
        if self._net.load_param(str(param)) or self._net.load_model(str(files_of(param)[1])):
            problem = f"ncnn cannot load this with {files_of(param)[1].name}"
            raise refusal(str(param), problem, "export it again, or as ONNX")

    def get_inputs(self) -> list[Any]:
        return [SimpleNamespace(name="images", type="tensor(float)")]

    def get_outputs(self) -> list[Any]:
        return [SimpleNamespace(name=name) for name in self._outputs]

    def run(self, _: None, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        with self._net.create_extractor() as extractor:
            extractor.input("in0", self._mat(inputs["images"][0]).clone())
            return [
                np.array(extractor.extract(f"out{n}")[1])[None] for n in range(len(self._outputs))
            ]
