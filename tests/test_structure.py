"""A file's path says what it may import."""

import ast
import re
from graphlib import TopologicalSorter

from data_sets import ROOT, script

PACKAGE, NATIVE = ROOT / "uringpipe", ROOT / "native"

# A part may import itself, and the parts on the lines above its own.
PYTHON_LAYERS = [
    {"arguments", "arrays", "errors", "machine", "version", "work"},
    {"cache", "columns", "draws", "features", "plan"},
    {"storage"},
    {"engine"},
    {"loader", "options", "writer"},
    {"integrations", "vision"},
    {"stages"},
    {"sources"},
    {"pipes"},
    {"streams"},
    {"probing"},
    {"cli", "compat"},
    {"__init__", "__main__"},
]
NATIVE_LAYERS = [
    {"base"},
    {"codec", "example", "io", "jpeg", "recipe"},
    {"tar"},
    {"container", "image", "proto"},
    {"batch"},
    {"engine"},
]


def may_use(layers, part, other):
    level = {name: number for number, layer in enumerate(layers) for name in layer}
    return other == part or level[other] < level[part]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{name.name}" for name in node.names)
        elif isinstance(node, ast.Import):
            yield from (name.name for name in node.names)


def test_imports_go_one_way():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            top, other, *rest = [*name.split("."), ""]
            assert top != "uringpipe" or may_use(PYTHON_LAYERS, part, other), (path, name)
            assert part == "engine" or not {"ffi", "lib", "_native"} & set(rest), (path, name)


def test_no_files_import_each_other():
    def module_of(path):
        return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")

    paths = {module_of(path): path for path in PACKAGE.rglob("*.py")}
    uses = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports(path)}
        for module, path in paths.items()
    }
    assert {"uringpipe.pipes.passes", "uringpipe.pipes.producer"} <= uses["uringpipe.pipes.base"]
    TopologicalSorter(uses).prepare()


def test_one_file_looks_at_the_stack():
    looks = r"_getframe|_current_frames|f_back|f_locals|currentframe|inspect\.stack"
    found = [path for path in PACKAGE.rglob("*.py") if re.search(looks, path.read_text())]
    assert found == [PACKAGE / "loader/stack.py"]


def test_planning_and_storage_need_neither_torch_nor_the_engine():
    # The package's own __init__ imports torch to register the datapipes, so it is left out.
    code = """
        import importlib, pkgutil, sys, types
        sys.meta_path = [finder for finder in sys.meta_path if "editable" not in finder.__module__]
        sys.modules.update(dict.fromkeys(["torch", "cffi", "uringpipe.engine"]))
        sys.modules["uringpipe"] = package = types.ModuleType("uringpipe")
        package.__path__ = [sys.argv[1]]
        for module in pkgutil.iter_modules([f"{sys.argv[1]}/{sys.argv[2]}"]):
            importlib.import_module(f"uringpipe.{sys.argv[2]}.{module.name}")
    """
    for part in ("plan", "storage"):
        script(code, PACKAGE, part)
    assert "import of torch halted" in script(code, PACKAGE, "vision", check=False).stderr


def test_includes_go_one_way():
    # A source file and its header are one unit, so calls can't go round in a circle either.
    uses = {}
    for path in NATIVE.glob("*/*.[ch]"):
        folder, unit = path.parent.name, f"{path.parent.name}/{path.stem}"
        included = set(re.findall(r'#include "(\w+/\w+)\.h"', path.read_text())) - {unit}
        uses.setdefault(unit, set()).update(included)
        assert all(may_use(NATIVE_LAYERS, folder, name.split("/")[0]) for name in included), path
    assert "engine/order" in uses["engine/channel"]
    TopologicalSorter(uses).prepare()
