"""The robust and the cluster-robust covariance: the gradient's own, between two inverse Hessians."""

import numpy as np
from scipy import sparse

from torchlin.reporting.inference.absorbed import Absorbed
from torchlin.reporting.inference.design import LARGE_BLOCK, Design
from torchlin.reporting.inference.newton import Optimum
from torchlin.reporting.inference.parameters import Parameters
from torchlin.reporting.inference.rows import Observations
from torchlin.runtime.threads import product


def penalty_matrix(parameters: Parameters, absorbed: Absorbed | None) -> np.ndarray:
    """The penalty's Hessian in the dense parameters, as the absorbed ones follow them."""
    matrix = parameters.dense.ridge.matrix()
    if absorbed:
        matrix += product(absorbed.projection.T, parameters.absorbed.ridge.times(absorbed.projection))
    return matrix


def _by_cluster(
    design: Design, parameters: Parameters, absorbed: Absorbed | None, slopes: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """The sum of the outer products of the clusters' gradients, from the (outputs, rows) ones by score."""
    size = parameters.outputs * len(parameters.dense.features)
    total, unfinished, last = np.zeros((size, size)), np.zeros(size), None
    for block in design.blocks(
        min(design.rows_in(LARGE_BLOCK), LARGE_BLOCK // size), groups.argsort(kind="stable")
    ):
        members = groups[block.rows]
        # The first of these sums is for the cluster that the block before ended in.
        starts = np.flatnonzero(np.append(members[0] != last, members[1:] != members[:-1]))
        layout = np.arange(len(members)), np.concatenate([[0], starts, [len(members)]])
        summing = [sparse.csr_array((values, *layout)) for values in slopes[:, block.rows]]
        sums = np.hstack([block.premultiplied(left, parameters.dense.basis) for left in summing])
        if absorbed:
            levels = absorbed.levels(block)
            sums -= sparse.hstack([left @ levels for left in summing]) @ absorbed.projection
        sums[0] += unfinished
        total += product(sums[:-1].T, sums[:-1])
        unfinished, last = sums[-1], members[-1]
    return total + np.outer(unfinished, unfinished)


def sandwich(
    design: Design, rows: Observations, parameters: Parameters, found: Optimum, n_parameters: float
) -> np.ndarray:
    """HC0; or if the rows have groups, the clustered form with the usual small-sample factor.

    The penalty is added to the middle. That allows for its bias, as the model's own covariance does.
    """
    information, slopes = found.information, rows.weights * found.fitted.residuals(rows.targets)
    if rows.groups is not None:
        clusters, count = len(np.unique(rows.groups)), rows.counts.sum()
        middle = _by_cluster(design, parameters, information.absorbed, slopes, rows.groups)
        middle *= clusters / (clusters - 1) * (count - 1) / max(count - n_parameters, 1)
    elif information.absorbed:
        each = np.arange(len(rows.counts))
        middle = _by_cluster(design, parameters, information.absorbed, slopes / np.sqrt(rows.counts), each)
    else:
        middle = information.gram(lambda first, second: slopes[first] * slopes[second] / rows.counts)
    middle += penalty_matrix(parameters, information.absorbed)
    return product(product(found.covariance.matrix, middle), found.covariance.matrix)
