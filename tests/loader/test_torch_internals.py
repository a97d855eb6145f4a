"""One file holds every private name of torch's and torchdata's that the package uses."""

import ast
import re
from pathlib import Path

import pytest
import torch
import torchdata
from data_sets import ROOT

from uringpipe.loader import torch_internals

PACKAGE, LIST = ROOT / "uringpipe", Path(torch_internals.__file__)


def is_private(name):
    return bool(re.fullmatch(r"_[A-Za-z]\w*", name))


def used_names(tree):
    """The attributes, imports and strings of a module that are private names."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from re.findall(r"\w+", ast.unparse(node).partition(" as ")[0])


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield getattr(node, "attr", None) or getattr(node, "id", None)


@pytest.fixture(scope="module")
def torchs_names():
    folders = Path(torch.utils.data.__file__).parent, Path(torchdata.__file__).parent
    code = " ".join(path.read_text() for folder in folders for path in folder.rglob("*.py"))
    members = map(dir, (torch, torch.Tensor, torch.UntypedStorage, torch.cuda, torch.distributed))
    names = set(re.findall(r"\w+", code)).union(*members)
    pythons = {"_fields", "_make", "_replace", "_asdict", "_getframe", "_identity"}
    return set(filter(is_private, names)) - pythons


def test_no_other_file_uses_one(torchs_names):
    trees = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
    own = {name for tree in trees.values() for name in defined_names(tree)}
    found = {path: set(used_names(tree)) & torchs_names - own for path, tree in trees.items()}
    assert {"_utils", "_new_shared", "_index_sampler", "_iterator_finished"} <= found.pop(LIST)
    del found[PACKAGE / "draws/wrapping.py"]  # which has those of the libraries that it wraps
    assert {path: names for path, names in found.items() if names} == {}


def test_torch_still_has_each_one(torchs_names):
    tree = ast.parse(LIST.read_text())
    used = set(filter(is_private, used_names(tree))) - set(defined_names(tree))
    assert used <= torchs_names
