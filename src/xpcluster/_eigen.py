"""The largest eigenpairs of a symmetric operator, and a repeatable sign for each axis."""

from collections.abc import Callable
from typing import NamedTuple

from xpcluster._primitives import Backend, staged
from xpcluster._system.typing import Array, DType

_MOST_BLOCKS = 24


class Eigenpairs(NamedTuple):
    """Values, falling, and their vectors as columns."""

    values: Array
    vectors: Array


@staged
def dense_eigenpairs(backend: Backend, matrix: Array, *, count: int) -> Eigenpairs:
    values, vectors = backend.xp.linalg.eigh(matrix)
    return Eigenpairs(backend.xp.flip(values)[:count], backend.xp.flip(vectors, axis=1)[:, :count])


def krylov_block(count: int) -> int:
    return count + max(count // 2, 6)


def krylov_pays(size: int, count: int) -> bool:
    return size >= max(24 * krylov_block(count), 256)


def krylov_eigenpairs(
    backend: Backend, apply: Callable[[Array], Array], size: int, count: int, dtype: DType
) -> Eigenpairs | None:
    """The algebraically largest eigenpairs by block Lanczos with thick restarts, run to a residual.

    `apply` multiplies a (size, b) block. Returns None if a dense solver would by now have been as
    cheap, or while values are traced.
    """
    xp, eps, block = backend.xp, float(backend.xp.finfo(dtype).eps), krylov_block(count)
    n_blocks = min(_MOST_BLOCKS, size // (2 * block))
    if n_blocks < 4:
        return None
    noise = xp.astype(backend.uniform(0, range(2), (size, block)) - 0.5, dtype)
    basis = images = backend.full((size, 0), 0, dtype)
    direction = noise[0, ...]
    for step in range(max(size // block, 3 * n_blocks)):
        # A trace of noise keeps the block at full rank once the operator's range is used up.
        new = _orthonormal_to(
            backend,
            _padded(backend, basis, n_blocks * block),
            direction,
            eps * xp.roll(noise[1, ...], step, axis=0),
        )
        basis, images = xp.concat([basis, new], axis=1), xp.concat([images, apply(new)], axis=1)
        direction = images[:, -block:]
        full = basis.shape[1] == n_blocks * block
        # The test costs more as the basis grows, and on a compiler for each new shape.
        every = 1 + step // 12 if backend.dynamic_shapes else 4
        if not full and (step < 3 or basis.shape[1] % (every * block)):
            continue
        kept = (n_blocks // 2) * block if full else block
        values, vectors, products, residuals, error = _ritz(backend, basis, images, count=count, kept=kept)
        converged = backend.read(error <= max(64 * eps, 1e-12))
        if converged is not False:
            return Eigenpairs(values[:count], vectors[:, :count]) if converged else None
        if full:
            basis, images, direction = vectors, products, residuals[:, :block]
    return None


def _padded(backend: Backend, basis: Array, n_columns: int) -> Array:
    if backend.dynamic_shapes:
        return basis
    return backend.xp.concat(
        [basis, backend.full((basis.shape[0], n_columns - basis.shape[1]), 0, basis.dtype)], axis=1
    )


@staged
def _orthonormal_to(backend: Backend, basis: Array, block: Array, noise: Array) -> Array:
    xp = backend.xp
    largest = xp.max(xp.abs(block), axis=0)
    block = block / xp.where(largest > 0, largest, 1.0) + noise
    for _ in range(2):
        block = xp.linalg.qr(block - basis @ (basis.mT @ block))[0]
    return block


@staged
def _ritz(backend: Backend, basis: Array, images: Array, *, count: int, kept: int) -> tuple[Array, ...]:
    xp = backend.xp
    projected = basis.mT @ images
    values, mix = dense_eigenpairs(backend, (projected + projected.mT) / 2, count=basis.shape[1])
    largest = xp.max(xp.abs(values))
    vectors, products = basis @ mix[:, :kept], images @ mix[:, :kept]
    residuals = (products - vectors * values[:kept]) / xp.where(largest > 0, largest, 1.0)
    return values, vectors, products, residuals, xp.max(xp.linalg.vector_norm(residuals[:, :count], axis=0))


@staged
def axis_signs(backend: Backend, vectors: Array) -> Array:
    """For each column, the sign that makes its first entry of nearly the largest magnitude positive."""
    xp = backend.xp
    magnitudes = xp.abs(vectors)
    # "The largest" alone would be a tie that rounding decides, as with any two standardised columns.
    leading = xp.argmax(xp.astype(magnitudes >= 0.999 * xp.max(magnitudes, axis=0), xp.int8), axis=0)
    entries = vectors[leading, backend.arange(vectors.shape[1])]
    return xp.where(entries < 0, -1.0, xp.ones_like(entries))
