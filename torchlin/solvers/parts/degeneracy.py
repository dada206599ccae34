"""Among features with no penalty, the optimum may not be unique (collinearity) or not exist (separation).

Both show as null spaces of Gram matrices. Collinear features have a combination that is constant over all
rows. Under separation, one is zero on the rows that the fit leaves in doubt, and only improves the others.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlin.objective.losses import SQUARED_HINGE, signs
from torchlin.solvers.parts.centring import centre_levels
from torchlin.solvers.parts.outliers import RobustScales
from torchlin.solvers.parts.scales import Scales
from torchlin.solvers.problem import Problem

# The most weights, and classes, that are examined together. Past that the likeliest are.
_MOST_WEIGHTS, _MOST_CLASSES = 1500, 12
# Rows are float32, so a combination that is this small a share of its features' squares is a rounding error.
_NULL = 1e-12
# A row is in doubt about a class if its weight times that class's probability is above this.
_DOUBT = 0.01
# A direction must raise some margin by 1, and may lower none by more than this.
_HARM = 1e-3
# A feature takes part in a combination if it has this share of it.
_PART = 1e-4
# In a norm, a free feature counts for this share of the least penalised one.
_FREE = 1e-4
_ROUNDS, _SAMPLE_ROWS = 8, 30_000
# Steps toward a direction that raises every margin that it moves by this much.
_NEWTON_STEPS, _MARGIN = 30, 10.0


class Collinearity(NamedTuple):
    """The combinations of features that are constant over the rows. All is in float64."""

    intercept: int
    features: Tensor
    #: (features, combinations), orthonormal; and the constant that each adds up to.
    basis: Tensor
    constants: Tensor
    #: The dual basis, in the inner product that the penalty's factors give.
    dual_basis: Tensor
    #: (features, features): whether two take part in a common combination.
    linked: np.ndarray

    def least_norm(self, w: Tensor) -> Tensor:
        """The smallest weights that score the rows as `w` does, which an L2 penalty would choose."""
        surplus, smallest = self.dual_basis.T @ w[self.features], w.clone()
        smallest[self.features] -= self.basis @ surplus
        smallest[self.intercept] += self.constants @ surplus
        return smallest

    def restricted(self, gradient: Tensor) -> Tensor:
        """The gradient among such weights: the transpose of `least_norm`."""
        along = self.basis.T @ gradient[self.features] - self.constants[:, None] * gradient[self.intercept]
        return gradient.index_add(0, self.features, self.dual_basis @ along, alpha=-1)


def _gram(problem: Problem, weights: Tensor, features: Tensor) -> Tensor:
    weights, given = weights.to(problem.dtype), problem.data.weights
    rows, weights = problem.rows_with(weights if given is None else weights * (given > 0))
    return problem.backend.gram(rows, weights, features, problem.features).cpu()


def _squares(problem: Problem, counted: Tensor) -> Tensor:
    """(features, outputs): each feature's sum of squares over the rows that each output counts."""
    derivatives = counted.to(problem.dtype)
    return problem.backend.hessian_diagonal(problem.data, problem.features, SQUARED_HINGE, 1.0, derivatives)


def _best(problem: Problem, worth: Tensor, count: int) -> Tensor:
    """The intercept and the features of the highest worth, which must be above zero; ascending."""
    worth[problem.intercept] = torch.inf
    best = worth.topk(min(count, int((worth > 0).sum()))).indices.sort().values
    return problem.world.broadcast_object(best.cpu()).to(worth.device)


def _null_space(gram: Tensor, sizes: Tensor) -> Tensor:
    """Its columns are orthonormal once each feature is multiplied by its size."""
    values, vectors = torch.linalg.eigh(gram / sizes / sizes[:, None])
    least = max(_NULL, 8 * torch.finfo(values.dtype).eps * float(values[-1:].sum()))
    return vectors[:, values < least] / sizes[:, None]


def collinearity_of(problem: Problem, only_free: bool = False) -> Collinearity:
    device = problem.data.numbers.device
    everyone = torch.ones((len(problem.data), 1), device=device)
    worth = _squares(problem, everyone)[:, 0]
    worth[: problem.intercept] *= 1e20
    features = _best(problem, worth * problem.penalty.free[:, 0] if only_free else worth, _MOST_WEIGHTS)
    # Columns that have a huge value in the same row would seem alike, so such rows count for less.
    sample = problem.data[:_SAMPLE_ROWS]
    weights = RobustScales.of(problem, sample, Scales.of(problem, sample)).row_sizes(problem).pow_(-2)
    gram, others = _gram(problem, weights.clamp_(min=1e-30), features), (features != problem.intercept).cpu()
    sums, sizes = gram[~others][0], gram.diagonal()[others].sqrt().clamp_(min=1e-150)
    means = sums[others] / sums[~others]
    null = _null_space(gram[others][:, others] - torch.outer(means, sums[others]), sizes)
    basis, scaled = torch.linalg.qr(null).Q, null * sizes[:, None]
    factors, dual_basis = problem.penalty.factors[features].cpu()[others], basis
    if not (problem.penalty.uniform or only_free) and factors.any():
        weighted = basis * factors.clamp(min=_FREE * float(factors[factors > 0].min()))
        dual_basis = torch.linalg.solve(basis.T @ weighted, weighted.T).T
    *parts, linked = problem.world.broadcast_object(
        (
            features.cpu()[others],
            basis,
            means @ basis,
            dual_basis,
            ((scaled @ scaled.T).abs() > _PART).numpy(),
        )
    )
    features, basis, constants, dual_basis = (part.to(device) for part in parts)
    return Collinearity(problem.intercept, features, basis, constants, dual_basis, linked)


class _Margins:
    """By how much each row's own class outscores each other class."""

    def __init__(self, problem: Problem, w: Tensor) -> None:
        self.problem, rows = problem, problem.data
        assert rows.targets is not None
        scores = problem.backend.scores(rows, w)
        self._true_class = signs(scores, rows.targets) > 0
        self.exist = ~self._true_class if problem.loss.coupled else torch.ones_like(self._true_class)
        derivatives = torch.empty_like(scores)
        problem.backend.gradient(rows, w, problem.loss, out=derivatives)
        if rows.weights is not None:
            self.exist, derivatives = (
                self.exist & (rows.weights[:, None] > 0),
                derivatives * rows.weights[:, None],
            )
        self.in_doubt = self.exist & (derivatives.abs_() > _DOUBT)

    def under(self, w: Tensor) -> Tensor:
        scores = self.problem.backend.scores(self.problem.data, w)
        if self.problem.loss.coupled:
            return (scores * self._true_class).sum(1, keepdim=True) - scores
        return torch.where(self._true_class, scores, -scores)

    def all_raised_by(self, w: Tensor) -> bool:
        return not self.problem.world.any(bool((self.exist & (self.under(w) <= 0)).any()))

    def counts(self, chosen: Tensor) -> Tensor:
        """(rows, outputs): in how many of the chosen margins each score takes part."""
        return (
            torch.where(self._true_class, chosen.sum(1, keepdim=True), chosen)
            if chosen.shape[1] > 1
            else chosen
        )

    def sums(self, chosen: Tensor, features: Tensor, outputs: list[int]) -> Tensor:
        """Of the chosen margins' gradients, laid out as `gram` is."""
        problem, counts = self.problem, self.counts(chosen).double()
        values = torch.where(self._true_class, counts, -counts)
        sums = problem.backend.transposed(replace(problem.data, weights=None), values, problem.zeros())
        return sums[features][:, outputs].T.flatten().cpu()

    def gram(self, chosen: Tensor, features: Tensor, outputs: list[int]) -> Tensor:
        """Of the chosen margins, as functions of these features' weights, output by output."""
        counts, true_class = self.counts(chosen), self._true_class
        gram = torch.zeros((len(outputs), len(features)) * 2, dtype=torch.float64)
        for place, output in enumerate(outputs):
            gram[place, :, place] = _gram(self.problem, counts[:, output], features)
        for (first, a), (second, b) in combinations(enumerate(outputs), 2):
            between = (true_class[:, a] & chosen[:, b]) | (true_class[:, b] & chosen[:, a])
            gram[first, :, second] = gram[second, :, first] = -_gram(self.problem, between, features)
        return gram.flatten(2).flatten(0, 1)


def _unpinned(in_doubt: Tensor, whole: Tensor) -> Tensor:
    """A basis of the directions that move no margin in doubt."""
    sizes = whole.diagonal().sqrt().clamp_(min=1e-150)
    null = _null_space(in_doubt, torch.where(in_doubt.diagonal() > 0, in_doubt.diagonal().sqrt(), sizes))
    return torch.linalg.qr(null * sizes[:, None]).Q / sizes[:, None]


def _least_squares(basis: Tensor, gram: Tensor, target: Tensor) -> Tensor:
    inverse = torch.linalg.pinv(basis.T @ gram @ basis, atol=100 * _NULL, hermitian=True)
    return basis @ (inverse @ (basis.T @ target))


def _fewest(problem: Problem, margins: _Margins, w: Tensor, features: np.ndarray) -> np.ndarray:
    """The first 1, 2, 4, ... of these that separate all rows when the others are held at their means."""
    ones, count = w.new_ones((len(problem.data), problem.outputs)), 1
    sums = problem.backend.transposed(problem.data, ones, torch.zeros_like(w))
    while count < len(features):
        kept, chosen = torch.zeros_like(w), torch.from_numpy(features[:count].copy()).to(w.device)
        kept[chosen] = w[chosen]
        kept[problem.intercept] = ((w - kept) * sums).sum(0) / sums[problem.intercept]
        if margins.all_raised_by(kept):
            break
        count *= 2
    return features[:count]


def separating_features(problem: Problem, w: Tensor) -> np.ndarray:
    """Those whose weights can lower the loss without end, the chief first. `w` must be near the infimum."""
    margins, world, free = _Margins(problem, w), problem.world, problem.penalty.free
    given, w = w, w * free
    squares = _squares(problem, margins.counts(margins.exist))

    def chief(direction: Tensor) -> np.ndarray:
        parts = (centre_levels(problem, direction.clone()).abs() * squares.sqrt()).amax(1).cpu().numpy()
        parts[problem.intercept] = 0
        return world.broadcast_object(np.argsort(-parts)[: np.count_nonzero(parts > _PART * parts.max())])

    if margins.all_raised_by(w):
        return _fewest(problem, margins, w, chief(w))
    if not world.any(bool((margins.exist & ~margins.in_doubt).any())):
        return np.empty(0, int)
    settled = (1 + _PART - _squares(problem, margins.counts(margins.in_doubt)) / squares).nan_to_num_(
        0
    ) * free
    # Only differences between classes matter, so the least suspect one keeps weights of zero.
    *outputs, last = world.broadcast_object(settled.sum(0).argsort(descending=True).tolist())
    relative, outputs = (w - w[:, last, None], outputs[:_MOST_CLASSES]) if outputs else (w, [last])
    features = _best(problem, settled[:, outputs].amax(1), _MOST_WEIGHTS // len(outputs))
    whole, start = margins.gram(margins.exist, features, outputs), relative[features][:, outputs].T.flatten()

    held = torch.zeros_like(whole)
    if constraints := problem.penalty.constraints:  # Those that are active pin weights, as rows in doubt do.
        active = constraints.active(constraints.read(given))
        held += torch.from_numpy(constraints.gram(active, features.cpu().numpy()))

    def direction_of(found: Tensor) -> Tensor:
        direction = torch.zeros_like(w)
        direction[features[:, None], outputs] = world.broadcast(found).view(len(outputs), -1).T.to(w)
        return direction

    for _ in range(_ROUNDS):
        # The direction whose margins are nearest to those of `w`.
        basis = _unpinned(margins.gram(margins.in_doubt, features, outputs) + held, whole)
        found, before = _least_squares(basis, whole, whole @ start.double().cpu()), None
        # If it lowers some, Newton steps on a squared hinge follow. No separator moves what they leave short.
        for _ in range(_NEWTON_STEPS):
            changes = margins.under(direction := direction_of(found)).mul_(margins.exist)
            if not world.any(bool(changes.max() > 1)):
                return np.empty(0, int)
            if not world.any(bool(changes.min() < -_HARM)):
                return chief(direction)
            short = margins.exist & ~margins.in_doubt & (changes < _MARGIN)
            if before is not None and not world.any(not short.equal(before)):
                break
            gram, before = margins.gram(short, features, outputs), short
            found += _least_squares(
                basis, gram, _MARGIN * margins.sums(short, features, outputs) - gram @ found
            )
        margins.in_doubt |= margins.exist & (changes < _MARGIN - 1)
    return np.empty(0, int)


def is_plainly_regular(problem: Problem, w: Tensor) -> bool:
    """Whether a sample of a long table already rules out both, as its rows in doubt pin every weight."""
    outputs = list(range(max(problem.outputs - 1, 1) if problem.loss.coupled else 1))
    features = problem.penalty.free.nonzero()[:, 0]
    if len(problem.data) < 2 * _SAMPLE_ROWS or len(features) * len(outputs) > _MOST_WEIGHTS:
        return False
    sample, features = (
        replace(problem, data=problem.data[:_SAMPLE_ROWS]),
        features[features != problem.unknown],
    )
    if problem.is_likelihood:
        margins = _Margins(sample, w)
        gram = margins.gram(margins.in_doubt, features, outputs)
    else:
        gram = _gram(sample, w.new_ones(_SAMPLE_ROWS), features)
    null = _null_space(gram, gram.diagonal().sqrt().clamp_(min=1e-150))
    return problem.world.broadcast_object(null.shape[1] <= len(problem.free_spans) * len(outputs))
