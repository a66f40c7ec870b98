"""Imports point one way: doors -> algorithms -> primitives <- backends."""

import ast
import graphlib
import importlib.util
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT / folder).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in ("src", "backends")
    for path in (ROOT / folder).rglob("*.py")
}
LAYERS = {
    "__main__": "command",
    "_cli": "command",
    "plot": "plot",
    "sklearn": "sklearn",
    "_primitives": "primitives",
    "_loading": "base",
    "_memory": "base",
    "_typing": "base",
}
MAY_IMPORT = {
    "command": {"plot", "algorithms", "primitives", "base"},
    "plot": {"algorithms", "base"},
    "sklearn": {"algorithms", "primitives", "base"},
    "algorithms": {"primitives", "base"},
    "primitives": {"base"},
    "base": set(),
    "xpcluster_cupy": {"xpcluster_numpy", "primitives", "base"},  # Its serial steps run on the host.
    "xpcluster_jax": {"xpcluster_numpy", "primitives", "base"},  # So do large jobs on its CPU device.
}
BACKENDS_MAY_IMPORT = {"primitives", "base"}


def layer_of(module):
    package, part, *_ = [*module.split("."), ""]
    return LAYERS.get(part, "algorithms") if package == "xpcluster" else package


def imports_of(module, *, deferred):
    """The project's modules that this one imports; if `deferred`, also in functions and for types only."""
    tree = ast.parse(FILES[module].read_text(encoding="utf-8"))
    package = module if FILES[module].stem == "__init__" else module.rpartition(".")[0]
    found = set()
    for node in ast.walk(tree) if deferred else tree.body:
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            named = (f"{source}.{alias.name}" for alias in node.names)
            found |= {name if name in FILES else source for name in named}
    return found & FILES.keys()


def test_imports_point_one_way():
    crossings = [
        (module, target)
        for module in FILES
        for target in imports_of(module, deferred=True)
        if layer_of(target) != layer_of(module)
    ]
    assert ("xpcluster._cli.report", "xpcluster.plot") in crossings
    assert [
        (module, target)
        for module, target in crossings
        if layer_of(target) not in MAY_IMPORT.get(layer_of(module), BACKENDS_MAY_IMPORT)
    ] == []


def test_no_imports_form_a_cycle():
    graphlib.TopologicalSorter({module: imports_of(module, deferred=False) for module in FILES}).prepare()
