"""``jax.numpy``, and a form of it with finite derivatives at zero distances and tied eigenvalues."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from xpcluster._system.typing import Array


def _sqrt(x: Array) -> Array:
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def _pow(x: Array, power: float) -> Array:
    return jnp.where(x == 0, 0, jnp.pow(jnp.where(x == 0, 1, x), power))


def _abs(x: Array) -> Array:
    return x * jnp.sign(x)


@jax.custom_jvp
def _eigh(matrix: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


@_eigh.defjvp
def _eigh_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    values, vectors = _eigh(*primals)
    change = vectors.mT @ ((tangents[0] + tangents[0].mT) / 2) @ vectors
    gaps = values - values[:, None]
    # Vectors of tied values do not turn into each other: any basis of their space is as good.
    apart = jnp.abs(gaps) > 8 * jnp.finfo(values.dtype).eps * jnp.max(jnp.abs(values))
    turn = jnp.where(apart, 1 / jnp.where(apart, gaps, 1), 0) * change
    return (values, vectors), (jnp.diagonal(change), vectors @ turn)


def _svd(x: Array, full_matrices: bool) -> tuple[None, Array, Array]:
    """The singular values and right vectors, from the smaller product of `x` with itself."""
    tall = x.shape[0] >= x.shape[1]
    squares, vectors = _eigh(x.mT @ x if tall else x @ x.mT)
    squares, vectors = squares[::-1], vectors[:, ::-1]
    singular = _sqrt(jnp.where(squares > 8 * jnp.finfo(x.dtype).eps * squares[0], squares, 0))
    return (
        None,
        singular,
        vectors.mT if tall else vectors.mT @ x / jnp.where(singular > 0, singular, 1)[:, None],
    )


class _Overlay:
    def __init__(self, base: Any, **names: Any) -> None:
        vars(self).update(names, _base=base)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)


# Indices are always in range, so gathers need not test them.
PLAIN = _Overlay(jnp, take=functools.partial(jnp.take, mode="clip"))
SMOOTH = _Overlay(PLAIN, sqrt=_sqrt, pow=_pow, abs=_abs, linalg=_Overlay(jnp.linalg, eigh=_eigh, svd=_svd))
