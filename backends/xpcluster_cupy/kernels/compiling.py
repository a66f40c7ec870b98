"""Turn the shared formulas into Triton functions, from their source."""

import ast
import functools
import inspect
import linecache
import textwrap
from typing import Any

import triton
import triton.language as tl

from xpcluster._primitives.formulas import Formula, Kernel
from xpcluster_cupy.kernels import arithmetic


class _RoundQuotients(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Div):
            return node
        return ast.Call(ast.Attribute(ast.Name("xp"), "divide"), [node.left, node.right], [])


@functools.cache
def on_tiles(formula: Formula, rough_quotients: bool = False) -> Any:
    """`formula` without its first parameter: ``xp`` becomes the module `arithmetic`.

    Quotients are correctly rounded, or with `rough_quotients` faster and within 2 ulps.
    """
    function = ast.parse(textwrap.dedent(inspect.getsource(formula))).body[0]
    assert isinstance(function, ast.FunctionDef)
    function.args.args = [ast.arg(parameter.arg) for parameter in function.args.args[1:]]
    function.returns = None
    if rough_quotients:
        function.name += "_roughly"
    else:
        _RoundQuotients().visit(function)
    source, path = ast.unparse(function) + "\n", f"<{formula.__module__}.{function.name}>"
    # Triton reads a function's source back through inspect.
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    names = {"__name__": __name__, "tl": tl, "xp": arithmetic}
    exec(compile(source, path, "exec"), names)
    return triton.jit(names[function.name])


def metric_constants(kernel: Kernel) -> dict[str, Any]:
    """A metric, as the constant arguments of a kernel."""
    return {
        "TERM": on_tiles(kernel.fold.term),
        "LARGEST": kernel.fold.largest,
        "GUIDE_TERM": None if kernel.guide is None else on_tiles(kernel.guide.term),
        "GUIDE_LARGEST": kernel.guide is not None and kernel.guide.largest,
        "FINISH": on_tiles(kernel.finish),
    }
