"""Imports point one way: from the doors through the algorithms to the primitives, which backends extend."""

import ast
import graphlib
import importlib.util

from support.paths import ROOT

FILES = {
    ".".join(path.relative_to(ROOT / folder).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in ("src", "backends")
    for path in (ROOT / folder).rglob("*.py")
}
# From the top down. A module may import from its own rank and from those below.
RANKS = [
    "__main__ _cli",
    "plot sklearn",
    "__init__",
    "_self_check",
    "_cluster _compare _diana _distances _eigen _gap _kmeans _kmedoids _linkage _mds _methods _middle_out"
    " _pca _scale _silhouette _smacof _tree",
    "_data",
    "_results",
    "_runtime",
    "xpcluster_cupy xpcluster_jax",
    "xpcluster_numpy",  # The other backends use it for their work on the host.
    "_primitives",
    "_system",
]
RANK_OF = {part: rank for rank, parts in enumerate(RANKS) for part in parts.split()}


def part_of(module):
    package, part, *_ = [*module.split("."), "__init__"]
    return part if package == "xpcluster" else package


def imports_of(module):
    """The project's modules that this one imports, also in functions and for types only."""
    tree = ast.parse(FILES[module].read_text(encoding="utf-8"))
    package = module if FILES[module].stem == "__init__" else module.rpartition(".")[0]
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            named = (f"{source}.{alias.name}" for alias in node.names)
            found |= {name if name in FILES else source for name in named}
    return found & FILES.keys()


IMPORTS = {module: imports_of(module) for module in FILES}
CROSSINGS = {(part_of(module), part_of(target)) for module in FILES for target in IMPORTS[module]}


def test_every_part_has_a_rank():
    assert set(map(part_of, FILES)) == set(RANK_OF)


def test_imports_point_down():
    assert ("_cli", "plot") in CROSSINGS
    assert {(part, target) for part, target in CROSSINGS if RANK_OF[target] < RANK_OF[part]} == set()


def test_backends_are_loaded_only_by_name():
    backends = {part for part in RANK_OF if part.startswith("xpcluster_")}
    assert {part for part, target in CROSSINGS if target in backends} == backends


def test_pictures_use_no_primitives():
    assert not CROSSINGS & {("plot", "_primitives"), ("plot", "sklearn"), ("sklearn", "plot")}


def test_no_imports_form_a_cycle():
    graphlib.TopologicalSorter(IMPORTS).prepare()
