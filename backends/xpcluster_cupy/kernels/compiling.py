"""Turn the shared formulas and steps into Triton functions, from their source."""

import ast
import functools
import inspect
import linecache
import textwrap
from collections.abc import Callable
from types import ModuleType
from typing import Any

import triton
import triton.language as tl

from xpcluster._primitives.formulas import DistanceFormula, Formula
from xpcluster_cupy.kernels import arithmetic


@functools.cache
def over_kernels(function: Callable[..., Any], kernels: ModuleType, quotient: str = "") -> Any:
    """`function` without its first parameter, which comes to stand for the module `kernels`.

    If `quotient` names a function of that module, it takes the place of each ``/``.
    """
    tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(tree, ast.FunctionDef)
    first, *others = (parameter.arg for parameter in tree.args.args)
    tree.name, tree.args.args, tree.returns = tree.name + quotient, [ast.arg(name) for name in others], None

    class Quotients(ast.NodeTransformer):
        def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
            self.generic_visit(node)
            if not quotient or not isinstance(node.op, ast.Div):
                return node
            return ast.Call(ast.Attribute(ast.Name(first), quotient), [node.left, node.right], [])

    source, path = ast.unparse(Quotients().visit(tree)) + "\n", f"<{function.__module__}.{tree.name}>"
    # Triton reads a function's source back through inspect.
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    names = {"__name__": __name__, "tl": tl, first: kernels}
    exec(compile(source, path, "exec"), names)
    return triton.jit(names[tree.name])


def on_tiles(formula: Formula, rough_quotients: bool = False) -> Any:
    """Quotients are correctly rounded, unless they are to be rough and fast."""
    return over_kernels(formula, arithmetic, "divide_roughly" if rough_quotients else "divide")


@functools.cache
def metric_constants(formula: DistanceFormula) -> dict[str, Any]:
    """A metric, as the constant arguments of a kernel."""
    return {
        "TERM": on_tiles(formula.fold.term),
        "LARGEST": formula.fold.largest,
        "GUIDE_TERM": None if formula.guide is None else on_tiles(formula.guide.term),
        "GUIDE_LARGEST": formula.guide is not None and formula.guide.largest,
        "FINISH": on_tiles(formula.finish),
    }
