"""Imports go one way."""

import ast

from data_sets import ROOT

LAYERS = [
    {"arguments", "errors", "features", "columns"},
    {"engine"},
    {"plan", "vision", "writer"},
    {"distributed"},
    {"pipes", "runtime"},
    {"cli", "compat"},
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{name.name}" for name in node.names)
        elif isinstance(node, ast.Import):
            yield from (name.name for name in node.names)


def test_imports_go_one_way():
    level = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    for path in (ROOT / "uringpipe").rglob("*.py"):
        part = path.relative_to(ROOT / "uringpipe").parts[0].removesuffix(".py")
        for name in imports(path) if part in level else ():
            top, other, *rest = [*name.split("."), ""]
            if top == "uringpipe" and other != part:
                assert (
                    level[other] < level[part] or {other, part} == LAYERS[4] or level[other] == 0
                ), (path, name)
            assert part == "engine" or not {"ffi", "lib", "_native"} & set(rest), (path, name)
            assert part != "plan" or top != "torch", (path, name)
