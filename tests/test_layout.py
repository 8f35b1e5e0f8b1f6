"""The package's layers, and what may load JAX."""

import ast
import re
import subprocess
import sys

import pytest
from helpers import ROOT

# The rows of the table in docs/design.md, from the bottom. Each part may import only itself and
# those before it.
BASE = ["diagnostics", "extras", "signals", "spec"]
HOST = ["formats", "cfg", "media", "dataset", "metrics", "display", "tiling", "tasks"]
CORE = ["ops", "heads", "recipes", "model", "optimizer", "steps"]
FEATURES = ["onnx", "project", "loader", "importers", "report", "inference", "training", "sweeps"]
FEATURES += ["reviewing", "tracking"]
ORDER = [*BASE, *HOST, *CORE, "runtime", *FEATURES, "workflows", "api", "cli", "__main__"]
WITHOUT_JAX = [*BASE, *HOST, "onnx", "project", "importers", "report"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", ORDER)
def test_imports_point_downwards(part):
    paths = [*ROOT.glob(f"yolojax/{part}.py"), *ROOT.glob(f"yolojax/{part}/**/*.py")]
    names = [name.split(".") for path in paths for name in imports(path)]
    ours = {name[1] for name in names if name[0] == "yolojax"} - {"__version__"}
    theirs = {name[0] for name in names} - {"yolojax", *sys.stdlib_module_names}
    allowed = ORDER[: ORDER.index(part) + 1]

    assert paths
    assert ours <= set(allowed)
    assert part not in CORE or part == "recipes" or ours <= {"spec", *CORE}
    assert part not in WITHOUT_JAX or not theirs & {"jax", "optax"}
    assert part not in BASE or not theirs
    assert part == "model" or "flax" not in theirs


def test_the_order_is_whole_and_is_the_one_that_the_docs_show():
    parts = {path.stem for path in ROOT.glob("yolojax/*.py")} - {"__init__"}
    parts |= {path.parent.name for path in ROOT.glob("yolojax/*/__init__.py")}
    assert parts == set(ORDER)
    table = (ROOT / "docs/design.md").read_text("utf-8").split("\n## ")[1]
    shown = re.findall(r"^\|[^|]*\| `(\w+)(?:/|\.py)` \|", table, re.MULTILINE)
    assert shown == ORDER[-2::-1]


def test_the_tests_mirror_the_packages_and_none_imports_another():
    folders = {path.parent.name for path in ROOT.glob("tests/*/test_*.py")}
    assert folders <= set(ORDER)
    for path in ROOT.glob("tests/**/*.py"):
        assert not [name for name in imports(path) if re.search(r"\btest_", name)], path


@pytest.mark.parametrize(
    "argv",
    [
        ["train", "--help"],
        ["check", "--cfg", "net.cfg", "--data", "obj.data"],
        ["init", "obj.data", "--out", "made", "--cfg", "net.cfg", "--set", "net.recipe=tuned"],
        ["anchors", "--data", "obj.data"],
        ["train", "--cfg", "net.cfg", "--data", "absent.data"],
    ],
    ids=" ".join,
)
def test_checking_files_never_loads_jax(argv, project):
    script = "import atexit, sys; from yolojax.cli.main import main\n"
    script += f"atexit.register(lambda: print('jax' in sys.modules)); main({argv})"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "False", done.stderr
