"""Earlier rows as a mixture of Gaussians: a few for each class, by how well the model scored their rows.

Weights and means are those of the rows, whatever the model's weights become, so a class is never forgotten.
Features are numbered as the rows of `w` are, and the intercept is one that is always 1.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy import sparse

from torchlin.runtime.decay import decayed

#: The dense block has at most so many features.
MOST_DENSE = 300
_SPARSE_PARTS = ("data", "indices", "indptr")


def against_own(scores: np.ndarray, labels: np.ndarray, coupled: bool) -> np.ndarray:
    """(rows, outputs) scores as the loss sees them: softmax sees only their distance from the row's own."""
    return scores - scores[np.arange(len(labels)), labels, None] if coupled else scores


def averaging(owners: np.ndarray, weights: np.ndarray, count: int) -> sparse.csr_array:
    """(count, items): the matrix that takes the weighted mean of each owner's items."""
    shares = weights / np.maximum(np.bincount(owners, weights, count), 1e-300)[owners]
    offsets = np.append(0, np.bincount(owners, minlength=count).cumsum())
    order = np.argsort(owners.astype(np.int32), kind="stable")
    return sparse.csr_array((shares[order], order, offsets), (count, len(owners)))


def spread_over(values: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    """A matrix of this width with these (rows, columns) values, and zeros elsewhere."""
    rows, places = values.nonzero()
    offsets = np.searchsorted(rows, np.arange(len(values) + 1))
    return sparse.csr_array((values[rows, places], columns[places], offsets), (len(values), width))


@dataclass(frozen=True)
class Mixture:
    """Features outside the dense block are taken to be independent within a group."""

    #: (groups,): each one's class, its range of margins, its weight, and how many rows it was measured on.
    labels: np.ndarray
    bands: np.ndarray
    weights: np.ndarray
    rows: np.ndarray
    #: (groups,): its weight times its rows' curvature, which is what it counts for in a shared covariance.
    curvatures: np.ndarray
    #: (groups, outputs), under the model's weights. It is less than the covariances imply, as rows are
    #: grouped by their scores.
    score_variances: np.ndarray
    #: (groups, features): the means of the features and of their squares.
    means: sparse.csr_array
    squares: sparse.csr_array
    #: (dense,) features, ascending, and their (1 or classes, dense, dense) covariances within groups.
    dense: np.ndarray
    covariances: np.ndarray
    #: (1 or classes, dense): how many rows stand behind each feature's covariances with the others.
    holders: np.ndarray
    #: (features,) further variances, of rows that were not measured by group; and their share of each group.
    rest: np.ndarray
    rest_shares: np.ndarray

    @classmethod
    def empty(cls, features: int, outputs: int) -> Self:
        whole, real, none = np.empty(0, np.int64), np.empty(0), sparse.csr_array((0, features))
        by_group = (whole, whole, real, real, real, np.empty((0, outputs)), none, none)
        return cls(*by_group, whole, np.empty((1, 0, 0)), np.empty((1, 0)), np.zeros(features, "f4"), real)

    @classmethod
    def of_hessian(
        cls, diagonal: np.ndarray, dense: np.ndarray, block: np.ndarray, intercept: int, classes: int
    ) -> Self:
        """Like groups for all classes. If their rows' curvature is 1, they have this Hessian.

        It is `block` among the features of `dense`, which has the intercept, and `diagonal` for the others.
        """
        at, every = int(np.searchsorted(dense, intercept)), np.arange(classes)
        total = max(block[at, at], 1e-30)
        means, weights = block[at] / total, np.full(classes, total / classes)
        means[at] = 1
        rest = (diagonal / total).astype(np.float32)
        rest[dense] = 0
        first, second = (
            spread_over(np.tile(moment, (classes, 1)), dense, len(rest))
            for moment in (means, block.diagonal() / total)
        )
        covariances = block / total - np.outer(means, means)
        covariances[at] = covariances[:, at] = 0
        # Scores that are spread widely keep their mean curvature as the weights move, as a quadratic does.
        many, scores = np.full(classes, 1000.0), np.full((classes, 1 if classes == 2 else classes), 100.0)
        by_group = (every, 0 * every, weights, many, weights, scores, first, second)
        return cls(
            *by_group, dense, covariances[None], np.full((1, len(dense)), 1000.0), rest, np.ones(classes)
        )

    @property
    def pools(self) -> np.ndarray:
        """(groups,): which of the covariances is each one's."""
        return self.labels * (len(self.covariances) > 1)

    @property
    def variances(self) -> sparse.csr_array:
        """(groups, features), without the `rest`."""
        return (self.squares - self.means * self.means).maximum(0)

    def pooling(self) -> sparse.csr_array:
        """(1 or classes, groups): the mean over the groups that share a covariance."""
        return averaging(self.pools, self.curvatures, len(self.covariances))

    def _pooled_variances(self, terms: sparse.csr_array) -> np.ndarray:
        """(1 or classes, sums): of each row of `terms` times the features outside the dense block."""
        outside = np.ones(len(self.rest))
        outside[self.dense] = 0
        pooling, squared = self.pooling(), (terms * terms).multiply(outside).tocsr()
        return (pooling @ self.variances @ squared.T).toarray() + np.outer(
            pooling @ self.rest_shares, squared @ self.rest
        )

    def decayed(self, decay: float) -> Self:
        """The counts of rows fall too: old rows of little weight would not hide a new one."""
        weights, curvatures = decayed(self.weights, decay), decayed(self.curvatures, decay)
        rows, holders = self.rows * decay, self.holders * decay
        return replace(self, weights=weights, curvatures=curvatures, rows=rows, holders=holders)

    def with_dense(self, dense: np.ndarray, pools: int) -> Self:
        """With so many covariances, among these features. A newcomer goes with no other."""
        covariances, holders = self.covariances, self.holders
        if pools < len(covariances):
            totals = np.bincount(self.pools, self.curvatures, len(covariances))
            covariances = np.tensordot(totals / max(totals.sum(), 1e-300), covariances, 1)[None]
            holders = holders.sum(0, keepdims=True)
        elif pools > len(covariances):  # A class's own rows are yet to come.
            covariances, holders = covariances.repeat(pools, 0), np.zeros((pools, len(self.dense)))
        pooled = replace(self, covariances=covariances, holders=holders)
        if np.array_equal(dense, self.dense):
            return pooled
        _, new, old = np.intersect1d(dense, self.dense, return_indices=True)
        size, every = len(dense), np.arange(len(dense))
        covariances, holders = np.zeros((pools, size, size)), np.zeros((pools, size))
        covariances[:, new[:, None], new] = pooled.covariances[:, old[:, None], old]
        holders[:, new] = pooled.holders[:, old]
        picks = sparse.csr_array((np.ones(size), (every, dense)), (size, len(self.rest)))
        covariances[:, every, every] += pooled._pooled_variances(picks)
        return replace(self, dense=dense, covariances=covariances, holders=holders)

    def embedded(self, places: np.ndarray, features: int) -> Self:
        """Among so many features, of which its own are at these ascending places and the others are zero."""
        means, squares = (
            sparse.csr_array(
                (moment.data, places[moment.indices], moment.indptr), (moment.shape[0], features)
            )
            for moment in (self.means, self.squares)
        )
        rest = np.zeros(features, np.float32)
        rest[places] = self.rest
        return replace(self, means=means, squares=squares, dense=places[self.dense], rest=rest)

    def mapped(self, terms: sparse.csr_array, intercept: int) -> Self:
        """The same rows in new features, which are `terms` times the old, and have their intercept here.

        The terms of a level are the chances that a row has it, given each old level or the intercept.
        """
        is_level, one = np.arange(terms.shape[0]) > intercept, terms[[intercept]].indices[0]
        squared = terms.copy()
        squared.data[: terms.indptr[intercept]] **= 2
        means, numbers = self.means @ terms.T, sparse.diags_array(1.0 * ~is_level)
        squares = self.squares @ squared.T
        squares += (means * means - (self.means * self.means) @ squared.T) @ numbers
        # The heirs of the dense block's features make up the new one, as far as there is room.
        inherited = np.where(is_level, 1, 1e300) * (
            terms[:, self.dense[self.dense != one]].sign().power(2).sum(1) > 0
        )
        inherited[is_level] *= self.weights @ abs(means[:, intercept + 1 :]) + 1e-300
        inherited[intercept] = np.inf
        dense = np.flatnonzero(inherited)
        dense = np.sort(dense[np.argsort(-inherited[dense], kind="stable")[:MOST_DENSE]])
        change, every = terms[dense][:, self.dense].toarray(), np.arange(len(dense))
        covariances = change @ self.covariances @ change.T
        covariances[:, every, every] += self._pooled_variances(terms[dense])
        # Where a level is split, it is chance which of its heirs a row has: one in each lane.
        split = (self.dense > one) & ((change > 0) & (change < 1)).any(0)
        shares, chances = (
            (self.pooling() @ self.means)[:, self.dense[split]].toarray().clip(0),
            change[:, split],
        )
        covariances -= chances * (shares / np.maximum(chances.sum(0), 1))[:, None] @ chances.T
        covariances[:, every, every] += shares @ chances.T
        holders = (self.holders[:, None] * (change * (self.dense != one) != 0)).max(2, initial=0)
        rest = (squared @ self.rest).astype(np.float32)
        return replace(
            self,
            means=means,
            squares=squares,
            dense=dense,
            covariances=covariances,
            holders=holders,
            rest=rest,
        )

    def joined(self, other: "Mixture") -> Self:
        """The groups of both, which have one dense block and as many covariances. `other` has no `rest`."""
        totals = np.array(
            [np.bincount(part.pools, part.curvatures, len(part.holders)) for part in (self, other)]
        )
        ours, theirs = (totals / np.maximum(totals.sum(0), 1e-300))[..., None, None]
        by_group = ("labels", "bands", "weights", "rows", "curvatures", "score_variances", "rest_shares")
        return replace(
            self,
            **{name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in by_group},
            means=sparse.vstack([self.means, other.means], "csr"),
            squares=sparse.vstack([self.squares, other.squares], "csr"),
            covariances=ours * self.covariances + theirs * other.covariances,
            holders=self.holders + other.holders,
        )

    def merged(self, bands: np.ndarray, w: np.ndarray, coupled: bool) -> Self:
        """With each group moved to this band, and one group for each class and band."""
        _, firsts, owners = np.unique(
            self.labels * (bands.max(initial=0) + 1) + bands, return_index=True, return_inverse=True
        )
        mean = averaging(owners, self.weights, len(firsts))
        scores = against_own(self.means @ w, self.labels, coupled)
        weights, curvatures = np.bincount(owners, self.weights), np.bincount(owners, self.curvatures)
        # What lay between the groups now lies within them.
        means, covariances = self.means[:, self.dense].toarray(), self.covariances.copy()
        apart = means - (mean @ means)[owners]
        pooling = averaging(self.pools, self.weights * (curvatures / weights)[owners], len(covariances))
        for covariance, shares in zip(covariances, pooling.toarray(), strict=True):
            covariance += apart[shares > 0].T * shares[shares > 0] @ apart[shares > 0]
        return replace(
            self,
            labels=self.labels[firsts],
            bands=bands[firsts],
            weights=weights,
            rows=np.bincount(owners, self.rows),
            curvatures=curvatures,
            score_variances=mean @ (self.score_variances + (scores - (mean @ scores)[owners]) ** 2),
            means=mean @ self.means,
            squares=mean @ self.squares,
            covariances=covariances,
            rest_shares=mean @ self.rest_shares,
        )

    def pooled(self, few: np.ndarray, w: np.ndarray) -> Self:
        """With the moments of these groups and of the largest pooled. Each keeps its class and its weight.

        Of its mean, such a group keeps one number: its margin under `w`, without which its class would be
        forgotten. The largest makes up the rest, or subtracting from the columns' totals would undo it all.
        """
        largest, count, dense = self.rows.argmax(), len(few), self.dense
        owners = np.where(few, largest, np.arange(count))
        mean = averaging(owners, self.weights, count)[owners]
        means, group_means = mean @ self.means, self.means[:, dense].toarray()
        derivatives = (
            w[dense].T if w.shape[1] == 1 else (w[dense] - w[dense].mean(1, keepdims=True)).T[self.labels]
        )
        shares = self.weights / self.weights.sum()
        ways = derivatives * (shares @ self.squares[:, dense] - (shares @ group_means) ** 2).clip(0)
        margins = ((group_means - mean @ group_means) * derivatives).sum(1) * few
        shifts = ways * (margins / np.maximum((ways * derivatives).sum(1), 1e-30))[:, None]
        shifts[largest] -= self.weights @ shifts / self.weights[largest]
        means += spread_over(shifts, dense, len(self.rest))
        # What lay between these groups now lies within them. Its cross terms would show a rare level's row.
        apart = self.means - means
        between = mean @ (apart * apart)
        variances, rows = mean @ self.variances + between, self.rows * ~few
        diagonals = (self.pooling() @ between)[:, dense].toarray()
        covariances = self.covariances + diagonals[:, None] * np.eye(len(dense))
        small = np.bincount(self.pools, rows, len(covariances)) == 0
        covariances[small] = np.diag(variances[[largest]][:, dense].toarray()[0])
        return replace(
            self,
            rows=rows,
            means=means,
            squares=variances + means * means,
            covariances=covariances,
            holders=self.holders * ~small[:, None],
        )

    def state(self) -> dict[str, np.ndarray]:
        """What `restore` needs."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        # A level's square is itself, so most entries of the difference are zero.
        for name, matrix in (("means", state.pop("means")), ("excess", state.pop("squares") - self.means)):
            state |= {f"{name}.{part}": getattr(matrix, part) for part in _SPARSE_PARTS}
            state[f"{name}.indices"] = matrix.indices.astype(np.int32)
        state["head"] = state.pop("dense")  # Its key in the model file.
        return state | {"covariances": self.covariances[:, *np.tril_indices(len(self.dense))]}

    @classmethod
    def restore(cls, state: Mapping[str, np.ndarray]) -> Self:
        shape, size = (len(state["labels"]), len(state["rest"])), len(state["head"])
        means, excess = (
            sparse.csr_array(tuple(state[f"{name}.{part}"] for part in _SPARSE_PARTS), shape)
            for name in ("means", "excess")
        )
        means.check_format()
        excess.check_format()
        covariances, (rows, columns) = np.empty((len(state["holders"]), size, size)), np.tril_indices(size)
        covariances[:, rows, columns] = covariances[:, columns, rows] = state["covariances"]
        parts = {
            **state,
            "dense": state["head"],
            "means": means,
            "squares": means + excess,
            "covariances": covariances,
        }
        return cls(**{field.name: parts[field.name] for field in fields(cls)})
