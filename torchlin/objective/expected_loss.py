"""The loss that earlier rows are expected to have, under the mixture that stands in for them."""

from copy import copy
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import special

from torchlin.objective.losses import Loss, signs
from torchlin.objective.mixture import Mixture, against_own
from torchlin.runtime.chunks import chunks_of

#: The hinge curves only at a margin of 1, which this spreads over margins from 0.5 to 1. Beyond that it is
#: left flat, as the rows of a class that is nearly alone all sit there, with small derivatives.
SHARPNESS = 2.0
# Each group's scores are taken at so many points, or at fewer if all of them would be more than `_SCORES`.
_POINTS, _FEWEST_POINTS, _SCORES = 64, 8, 1 << 21
# Rows far on the wrong side have a slope and no curvature. They are given this share of it, to bound a step.
_DAMPING = 0.05
# Solvers start afresh under a prior with no curvature at all, as an SVM's may be.
_TRACE = 1e-12


@cache
def _normal_points(count: int, outputs: int) -> np.ndarray:
    """(count, outputs): quantiles of the standard normal, in another order for each output."""
    quantiles = special.ndtri((np.arange(count // 2) + 0.5) / count)
    generator = np.random.default_rng(0)
    half = generator.permuted(np.tile(quantiles[:, None], outputs), axis=0)
    half *= generator.choice([-1, 1], half.shape)
    return np.vstack([half, -half]) / np.sqrt(np.mean(quantiles**2))


class Expansion(NamedTuple):
    """The expected loss at one point."""

    #: (outputs,) and (features, outputs).
    value: np.ndarray
    gradient: np.ndarray
    #: (groups, outputs): the variances of the scores, and the mean curvatures of the loss by score.
    score_variances: np.ndarray
    curvatures: np.ndarray


class ExpectedLoss:
    """A convex function of (features, outputs) weights. All its arrays are float64 and on the host.

    A score is normal within a group, so the expectation is a sum over a few quantiles. Softmax is taken to
    depend on each class's distance from the group's own, and these to be correlated by a half.

    Args:
        weights: (groups,), what each counts for.
        anchor: the weights under which the mixture's `score_variances` hold.
    """

    def __init__(self, mixture: Mixture, loss: Loss, weights: np.ndarray, anchor: np.ndarray) -> None:
        self.mixture, self.loss, self.weights, self.anchor = mixture, loss, weights, anchor
        self._outside = np.ones(len(anchor))
        self._outside[mixture.dense] = 0
        self._variances, self._rest = (
            mixture.variances.multiply(self._outside).tocsr(),
            mixture.rest * self._outside,
        )
        self._variances.eliminate_zeros()
        self._rested = np.flatnonzero(self._rest)
        self._dense_means = mixture.means[:, mixture.dense].toarray()
        self._groups = np.arange(len(weights))
        # Under softmax each class measures from its own output, and needs only the features that it has.
        self._parts = []
        for label in np.unique(mixture.labels).tolist() if loss.coupled else [0]:
            groups = np.flatnonzero(mixture.labels == label) if loss.coupled else self._groups
            variances = self._variances[groups]
            if variances.nnz:
                features = np.flatnonzero(np.bincount(variances.indices))
                self._parts.append((label, groups, features, variances[:, features]))
        # Rows were grouped by their scores, so features go with the score less than the covariances say.
        implied = self._covariances(anchor, anchor)
        self._narrowing = np.minimum((mixture.score_variances + 1e-12) / (implied + 1e-12), 1)

    def reweighted(self, decay: float, factors: np.ndarray) -> "ExpectedLoss":
        """With the mixture decayed, and each class's groups counting for their weights times its factor."""
        other = copy(self)
        other.mixture = mixture = self.mixture.decayed(decay)
        other.weights = mixture.weights * factors[mixture.labels]
        return other

    def _from_own(self, w: np.ndarray, label: int) -> np.ndarray:
        return w - w[:, label, None] if self.loss.coupled else w

    def _covariances(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """(groups, outputs): that of the scores under `a` with those under `b`."""
        mixture, dense, rested = self.mixture, self.mixture.dense, self._rested

        def by_group(left: np.ndarray, right: np.ndarray, pools: np.ndarray) -> np.ndarray:
            if not self.loss.coupled:
                return (left * right).sum(1)[pools]
            pairs, labels = left.T @ right, mixture.labels
            selves = pairs.diagonal(0, 1, 2)
            return (
                selves[pools] + selves[pools, labels, None] - pairs[pools, labels] - pairs[pools, :, labels]
            )

        total = by_group(a[dense], mixture.covariances @ b[dense], mixture.pools)
        rest = by_group(a[rested], (self._rest[rested, None] * b[rested])[None], 0 * mixture.pools)
        total += mixture.rest_shares[:, None] * rest
        for label, groups, features, variances in self._parts:
            total[groups] += variances @ (
                self._from_own(a[features], label) * self._from_own(b[features], label)
            )
        return total

    def _times_curvatures(
        self, products: np.ndarray, curvatures: np.ndarray, pools: np.ndarray
    ) -> np.ndarray:
        """The sum over groups of their pool's (pools, features, outputs) products times their curvatures."""
        count, outputs = len(products), curvatures.shape[1]
        if not self.loss.coupled:
            totals = np.zeros((count, outputs))
            np.add.at(totals, pools, curvatures)
            return (products * totals[:, None]).sum(0)
        pairs = np.zeros((count, outputs, outputs))
        np.add.at(pairs, (pools, self.mixture.labels), curvatures)
        pairs += pairs.swapaxes(1, 2).copy()
        return (products * pairs.sum(1, keepdims=True) - products @ pairs).sum(0)

    def _dense_times(self, curvatures: np.ndarray, v: np.ndarray) -> np.ndarray:
        mixture = self.mixture
        return self._times_curvatures(mixture.covariances @ v[mixture.dense], curvatures, mixture.pools)

    def _add_covariances_times(self, total: np.ndarray, curvatures: np.ndarray, v: np.ndarray) -> None:
        """Add half the gradient of `(curvatures * self._covariances(v, v)).sum()`."""
        mixture, rested = self.mixture, self._rested
        total[mixture.dense] += self._dense_times(curvatures, v)
        total[rested] += self._times_curvatures(
            (self._rest[rested, None] * v[rested])[None],
            curvatures * mixture.rest_shares[:, None],
            0 * mixture.pools,
        )
        for label, groups, features, variances in self._parts:
            product = (variances.T @ curvatures[groups]) * self._from_own(v[features], label)
            if self.loss.coupled:
                product[:, label] -= product.sum(1)
            total[features] += product

    def _quadrature(self, means: np.ndarray, deviations: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(3, groups, outputs): the mean loss, slope and curvature."""
        count = np.clip(_SCORES // max(len(self._groups) * means.shape[1], 1), _FEWEST_POINTS, _POINTS)
        points, loss = _normal_points(int(count), means.shape[1]), self.loss
        if loss.coupled:
            points = (points - points.T[labels, :, None]) / np.sqrt(2)
        scores = torch.from_numpy(means[:, None] + deviations[:, None] * points)
        sign = signs(scores[:, 0], torch.from_numpy(labels))[:, None]
        if loss.coupled:
            logs, positive = scores.log_softmax(2), sign > 0
            chances = logs.exp()
            # Two other classes' curvature against each other is shared out between them.
            curvatures = chances * (1 - chances + (chances * positive).sum(2, keepdim=True)) / 2 * ~positive
            others = chances * ~positive
            terms = [-logs * positive, others - positive * others.sum(2, keepdim=True), curvatures]
        else:
            derivatives = -sign * loss.dual(sign * scores, 0.0, SHARPNESS)
            # Stein's lemma gives the mean curvature from the slopes, which unlike it never jump.
            terms = [
                loss.value(sign * scores),
                derivatives,
                derivatives * torch.from_numpy(points / deviations[:, None]),
            ]
        return torch.stack(terms).mean(2).numpy()

    def at(self, w: np.ndarray) -> Expansion:
        mixture, moved = self.mixture, w - self.anchor
        variances = mixture.score_variances + self._covariances(moved, moved)
        variances = np.maximum(variances + 2 * self._narrowing * self._covariances(moved, self.anchor), 0)
        means, terms = mixture.means @ w, np.zeros((3, *variances.shape))
        for some in chunks_of(len(means), max(1, _SCORES // (_FEWEST_POINTS * w.shape[1]))):
            terms[:, some] = self._quadrature(
                means[some], np.sqrt(variances[some] + 1e-6), mixture.labels[some]
            )
        values, derivatives, curvatures = terms * self.weights[:, None]
        # By Stein's lemma, the slope by a variance is half the mean curvature.
        gradient = mixture.means.T @ derivatives
        self._add_covariances_times(gradient, curvatures, moved)
        self._add_covariances_times(gradient, curvatures * self._narrowing, self.anchor)
        damped = np.maximum(terms[2], _DAMPING * abs(terms[1]) + _TRACE)
        return Expansion(values.sum(0), gradient, variances, damped)

    def by_output(self, curvatures: np.ndarray) -> np.ndarray:
        """(groups, outputs): the diagonal of each group's Hessian by score."""
        if not self.loss.coupled:
            return curvatures
        true_class, diagonal = (self._groups, self.mixture.labels), curvatures.copy()
        diagonal[true_class] = curvatures.sum(1) - curvatures[true_class]
        return diagonal


class Curvature:
    """Close to the Hessian of an `ExpectedLoss`: as if each group's rows all had its mean curvature.

    Attributes:
        diagonal: (features, outputs).
    """

    def __init__(self, expected: ExpectedLoss, at: Expansion) -> None:
        self._expected, mixture = expected, expected.mixture
        self._curvatures = at.curvatures * expected.weights[:, None]
        self._by_output = by_output = expected.by_output(self._curvatures)
        self._by_pool = np.zeros((len(mixture.covariances), by_output.shape[1]))
        np.add.at(self._by_pool, mixture.pools, by_output)
        self._outside = expected._variances.T @ by_output + np.outer(
            expected._rest, mixture.rest_shares @ by_output
        )
        self.diagonal = self._outside + (mixture.means * mixture.means).T @ by_output
        self.diagonal[mixture.dense] += mixture.covariances.diagonal(0, 1, 2).T @ self._by_pool

    def times(self, v: np.ndarray) -> np.ndarray:
        expected, mixture = self._expected, self._expected.mixture
        coupled, outputs = expected.loss.coupled, v.shape[1]
        derivatives = self._curvatures * against_own(mixture.means @ v, mixture.labels, coupled)
        if coupled:
            derivatives[expected._groups, mixture.labels] = -derivatives.sum(1)
            product = self._outside * (v - v.mean(1, keepdims=True)) * (outputs / (outputs - 1))
            product -= product.mean(1, keepdims=True)
        else:
            product = self._outside * v
        product += mixture.means.T @ derivatives
        product[mixture.dense] += expected._dense_times(self._curvatures, v)
        return product

    def block(self, output: int) -> np.ndarray:
        """(dense, dense), for one output."""
        means = self._expected._dense_means
        within = np.tensordot(self._by_pool[:, output], self._expected.mixture.covariances, 1)
        return within + means.T * self._by_output[:, output] @ means
