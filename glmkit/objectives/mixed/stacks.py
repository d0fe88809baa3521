"""Many small matrices at once. The last axis runs over them, so each step is one long loop."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats


class NotDefinite(ArithmeticError):
    """A curvature is not positive definite."""


def product(left: Floats, right: Floats) -> Floats:
    if left.shape[1] == 1:
        return left * right
    return np.asarray(np.einsum("ijg,jkg->ikg", left, right))


def transposed(matrices: Floats) -> Floats:
    return matrices.swapaxes(0, 1)


def applied(matrices: Floats, vectors: Floats) -> Floats:
    """Each matrix times its vector. The vectors may have further leading axes."""
    if matrices.shape[1] == 1:
        return matrices[:, 0] * vectors
    return np.asarray(np.einsum("ijg,...jg->...ig", matrices, vectors))


def inverse_root(matrices: Floats) -> tuple[Floats, float]:
    """L⁻¹ for each LL′ = I + matrix, with L lower triangular, and the total of log det LL′."""
    size = len(matrices)
    root = np.zeros_like(matrices)
    left, log_determinant = matrices.copy(), 0.0
    for k in range(size):
        pivot = left[k, k] + 1
        if not pivot.min() > 0:
            raise NotDefinite
        log_determinant += float(np.log(pivot).sum())
        shrink = 1 / np.sqrt(pivot)
        root[k, k] = 1.0
        root[k, : k + 1] *= shrink
        if k + 1 < size:
            column = left[k + 1 :, k] * shrink
            left[k + 1 :, k + 1 :] -= column[:, None] * column
            root[k + 1 :, : k + 1] -= column[:, None] * root[k, : k + 1]
    return root, log_determinant
