"""What a model's earlier rows mean for its next ones.

A mixture of Gaussians stands in for them, and new rows are fitted to the optimum of their own loss, the
mixture's expected loss and the penalty. The true loss's gradient at the model's weights is known: at an
optimum it balances the penalty's, and elsewhere it was kept. A linear term makes up what the mixture's lacks.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlin.encoding.transition import Transition
from torchlin.fitting.class_weights import ClassWeights
from torchlin.fitting.incremental.previous import PreviousFit
from torchlin.fitting.incremental.summary import mixture_after_fit
from torchlin.model.row_summary import RowSummary
from torchlin.objective.expected_loss import ExpectedLoss
from torchlin.objective.mixture import Mixture
from torchlin.objective.prior import Hold, Prior, on_host
from torchlin.solvers import Problem

# Until a class has rows, its intercept is held this far below the others: beyond an SVM's margin.
_ABSENT = 4.0
# Under a weaker penalty than this, the first few rows or a rare level could send weights to infinity. The
# rest is made up by a quadratic around the earlier weights, which slows such steps and moves no optimum.
_LEAST_L2 = 0.05


def _proximal(problem: Problem, w: np.ndarray) -> np.ndarray:
    """(features, 1). A small number needs a large weight, and is held less. So is a weight that ran away."""
    peaks = np.append(problem.peaks, np.ones(2 + problem.levels))
    sizes = np.where(peaks > 0, peaks, 1).clip(max=1) ** 2
    sizes /= 1 + np.sqrt(sizes) * abs(w).max(1) / 10
    l2 = on_host(problem.penalty.curvature)
    l2[problem.intercept] = problem.penalty.l2
    return sizes[:, None] * np.maximum(_LEAST_L2 / max(problem.unit, 1) - l2, 0)


def _hold(problem: Problem, present: np.ndarray, intercept: int) -> Hold:
    """`present` says which classes have had rows."""
    unit, coupled = problem.unit, problem.loss.coupled
    if len(present) == 2:
        return Hold(
            intercept, np.diff(_ABSENT * present), np.full(1, 0.0 if present.all() else 1 / unit), np.zeros(1)
        )
    # In one-vs-rest, a class that has all the rows has no negative ones, so its intercept is held too.
    held = ~present | (present.sum() == 1 and not coupled)
    return Hold(intercept, _ABSENT * (2 * present - 1), held / unit, coupled * present / present.sum())


def first_prior(problem: Problem, weights: ClassWeights) -> Prior:
    """For first rows that lack a class."""
    at, start, coupled = problem.intercept, problem.zeros(), problem.loss.coupled
    hold = _hold(problem, weights.totals > 0, at)
    start[at] = torch.from_numpy(hold.targets * (coupled | (hold.strengths > 0)))
    if coupled:
        start[at] -= start[at].mean()
    w, mixture = on_host(start), Mixture.empty(problem.features, problem.outputs)
    return Prior(
        ExpectedLoss(mixture, problem.loss, np.empty(0), w), 0 * w, hold, _proximal(problem, w), start
    )


def update_prior(
    problem: Problem,
    weights: ClassWeights,
    previous: PreviousFit,
    transition: Transition,
    kept: np.ndarray | slice,
) -> Prior:
    """`transition` leads to the new encoder's features, of which the problem has those that are `kept`."""
    start, unit, n_classes = problem.zeros(), problem.unit, len(weights.classes)
    start.copy_(torch.from_numpy(transition.weights(previous.w, previous.encoder.level_totals)[kept]))
    terms, summary = transition.matrix()[kept], previous.summary or RowSummary(Mixture.empty(0, 0))
    factors = (weights.factors if summary.factors is None else summary.factors) / unit
    then = _expected_loss(problem, previous.summary, terms, start, factors)
    expansion, groups = then.at(then.anchor), then.mixture
    now = then.reweighted(previous.decay, weights.row_factors)

    if summary.gradient is None:
        gradient = previous.w * -(problem.penalty.l2 if summary.l2 is None else summary.l2 / unit)
        present = np.ones(n_classes, bool) if summary.class_totals is None else summary.class_totals > 0
        held = _hold(problem, present, previous.encoder.numbers)
        gradient[held.row] = -held.slope(previous.w)
    else:
        gradient = summary.gradient.astype(np.float64) * (previous.encoder.total / unit)
    if problem.loss.coupled:
        gradient -= gradient.mean(1, keepdims=True)
    # The correction decays with the rows. It is not kept by class, so it follows their factors as a whole.
    curvatures = expansion.curvatures.sum(1)
    share = min((now.weights @ curvatures + 1e-300) / (then.weights @ curvatures + 1e-300), 1)
    correction = (terms @ gradient - expansion.gradient) * (0 if previous.shrunk else share)
    totals = problem.class_totals + np.bincount(groups.labels, now.weights, n_classes)
    hold = _hold(problem, weights.totals_so_far > 0, problem.intercept)
    correction = _bounded(correction, totals, hold, problem.loss.coupled)
    return Prior(now, correction, hold, _proximal(problem, then.anchor), start)


def _expected_loss(
    problem: Problem, summary: RowSummary | None, terms: sparse.csr_array, start: Tensor, factors: np.ndarray
) -> ExpectedLoss:
    """The loss of the earlier rows in the problem's features, with each class times its factor."""

    def of(mixture: Mixture) -> ExpectedLoss:
        return ExpectedLoss(mixture, problem.loss, mixture.weights * factors[mixture.labels], on_host(start))

    if summary is None:  # As if it had seen as many rows as these, but for their new levels.
        known = sparse.diags_array(np.minimum(np.diff(terms.indptr), 1.0)).tocsr()
        return of(mixture_after_fit(problem, start, factors).mapped(known, problem.intercept))
    mixture = summary.mixture.mapped(terms, problem.intercept)
    expected = of(mixture)
    if summary.factors is not None:
        return expected
    # Format 2 held a Hessian, so its groups' weights are curvatures.
    curvature = expected.by_output(expected.at(expected.anchor).curvatures).mean()
    return of(replace(mixture, weights=mixture.weights / (curvature * factors * problem.unit)))


def _bounded(correction: np.ndarray, weights: np.ndarray, hold: Hold, coupled: bool) -> np.ndarray:
    """A row's derivative is at most its weight, so a steeper correction could send an intercept to infinity.

    Args:
        weights: (classes,), of the new rows and the groups.
    """
    derivatives, by_output = correction[hold.row], weights[-correction.shape[1] :]
    resistance = np.where(
        hold.strengths > 0, np.inf, np.where(derivatives > 0, by_output, weights.sum() - by_output)
    )
    correction = correction * np.minimum(resistance / np.maximum(2 * abs(derivatives), 1e-300), 1)
    if coupled:
        correction[:, weights.argmax()] -= correction.sum(1)
    return correction
