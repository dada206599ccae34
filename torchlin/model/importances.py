"""The standard deviation of each input's contribution to a linear model's scores, over the training rows.

An input has one or more terms: a column's numbers, each of its fields, or its list. The profile gives the
variance of each alone. How an input's terms vary together is measured on a sample when the model is fitted.
A column with several inputs, such as a cross, gives each an equal share of its contribution.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from scipy import sparse

from torchlin.batch import UNKNOWN, Batch
from torchlin.columns import Column, Encoder
from torchlin.data.roles import Role
from torchlin.model.ordering import input_places
from torchlin.model.profile import Profile
from torchlin.nn import Linear


class SampleSums(NamedTuple):
    """Weighted sums over the training rows, estimated from a sample. Those of an update are added.

    For columns, `first` sums the square of an input's centred contribution, and `second` the squares of its
    terms. For a sparse matrix they sum each input and its square. Both are (inputs,).
    """

    total: float
    first: np.ndarray
    second: np.ndarray

    def plus(self, other: "SampleSums") -> "SampleSums":
        return SampleSums(self.total + other.total, self.first + other.first, self.second + other.second)


class _Terms(NamedTuple):
    """Of one column."""

    #: The places of its inputs in the table.
    inputs: list[int]
    numbers: range
    #: Its places in `Batch.codes`, and the codes of each.
    fields: dict[int, range]
    bag: range | None
    #: Whether its numbers may be correlated.
    is_vector: bool


def _terms(encoder: Encoder) -> list[_Terms]:
    places, spans = input_places(encoder), encoder.spans

    def inputs(column: Column) -> list[int]:
        return sorted({places[name] for name, _ in column.inputs()})

    return [
        _Terms(
            inputs(column),
            numbers,
            {at: spans[at] for at in fields},
            codes if column.is_bag else None,
            column.role == Role.VECTOR,
        )
        for column, numbers, fields, codes in encoder.layout()
    ]


def _entangled(columns: list[_Terms]) -> set[int]:
    """The inputs whose variance the profile cannot give. A number and its indicator are uncorrelated."""
    counts = Counter[int]()
    for inputs, numbers, fields, bag, is_vector in columns:
        counts.update(dict.fromkeys(inputs, bool(numbers) + len(fields) + 2 * (bag is not None or is_vector)))
    return {place for place, count in counts.items() if count > 1}


def needs_sample(encoder: Encoder) -> bool:
    """Whether `sample_sums` can have anything to add. The answer for a plain table costs next to nothing."""
    columns = encoder.columns_
    plain = len(encoder.roles) == len(columns) and not encoder.bag_spans
    return not plain or any(
        len(fields) + bool(numbers) > 1 or len(column.inputs()) > 1 or column.role == Role.VECTOR
        for column, numbers, fields, _ in encoder.layout()
    )


def _held(encoder: Encoder, table: np.ndarray, span: range) -> tuple[np.ndarray, np.ndarray]:
    """The share of the training rows with each level that any has, and its (levels, outputs) weights."""
    codes = span.start + np.flatnonzero(encoder.level_totals[span.start : span.stop])
    return encoder.level_totals[codes] / encoder.total, table[codes].astype(np.float64)


def _entries(rows: Batch, n_categories: int) -> sparse.csr_array:
    assert rows.ragged
    offsets, codes, values = (part.numpy() for part in rows.ragged)
    return sparse.csr_array((values, codes, offsets.astype(np.int32)), (len(rows), 1 + n_categories))


def sample_sums(
    encoder: Encoder, means: np.ndarray, linear: Linear, rows: Batch, weights: np.ndarray
) -> SampleSums:
    """Of some training rows on the host, with the weights that they stand for. `means` are the numbers'."""
    if not encoder.columns_:
        matrix = _entries(rows, encoder.levels)
        first, second = ((weights @ power)[UNKNOWN + 1 :] for power in (matrix, matrix.power(2)))
        return SampleSums(float(weights.sum()), first, second)
    columns, codes = _terms(encoder), rows.codes.numpy()
    numeric, levels = linear.weight.detach().numpy(), linear.table.weight.detach().numpy()
    wanted, (first, second) = _entangled(columns), np.zeros((2, encoder.input_width))
    left = Counter(place for column in columns for place in column.inputs)
    sums = defaultdict[int, np.ndarray](lambda: np.zeros((len(rows), numeric.shape[1])))
    for inputs, numbers, fields, bag, _ in columns:
        if wanted.isdisjoint(inputs):
            continue
        terms = [levels[codes[:, at]] - np.dot(*_held(encoder, levels, span)) for at, span in fields.items()]
        squares = sum(weights @ np.square(term).sum(1) for term in terms)
        if numbers:
            centred = rows.numbers[:, numbers.start : numbers.stop].numpy() - means[numbers]
            terms.append(centred @ numeric[numbers])
            squares += weights @ np.square(centred) @ np.square(numeric[numbers]).sum(1)
        if bag is not None:
            entries = _entries(rows, encoder.levels)[:, bag.start : bag.stop]
            terms.append(entries @ levels[bag.start : bag.stop] - np.dot(*_held(encoder, levels, bag)))
            shares, held = _held(encoder, levels, bag)
            squares = weights.sum() * np.abs(shares) @ np.square(held).sum(1)
        for place in inputs:
            sums[place] += sum(terms) / len(inputs)
            second[place] += squares / len(inputs) ** 2
            left[place] -= 1
            if not left[place]:
                first[place] = weights @ np.square(sums.pop(place)).sum(1)
    known = np.isin(np.arange(encoder.input_width), list(wanted))
    return SampleSums(float(weights.sum()), first * known, second * known)


def importances(
    encoder: Encoder, profile: Profile | None, sums: SampleSums | None, linear: Linear
) -> np.ndarray:
    """(inputs,). With several outputs it is the root mean square over them."""
    if profile is None or (sums is None and needs_sample(encoder)):
        raise AttributeError("This model was saved without what feature_importances_ needs. Fit it again.")
    numeric, levels = (
        linear.weight.detach().cpu().double().numpy(),
        linear.table.weight.detach().cpu().numpy(),
    )
    if sums and not encoder.columns_:
        variances = np.maximum(sums.second / sums.total - np.square(sums.first / sums.total), 0)
        # An input that has a weight but is not in the sample is taken for as rare as the rarest that is.
        seen = sums.second > 0
        variances[~seen] = variances[variances > 0].min() if variances.any() else 0
        return np.sqrt(variances * np.square(levels[UNKNOWN + 1 :], dtype=np.float64).mean(1))
    variances = np.zeros(encoder.input_width)
    for inputs, numbers, fields, bag, _ in _terms(encoder):
        variance = np.square(profile.deviations[numbers]) @ np.square(numeric[numbers])
        for span in fields.values():
            shares, held = _held(encoder, levels, span)
            mean = shares @ held
            # Rows with an unknown level have a weight of zero.
            variance += shares @ np.square(held - mean) + max(1 - shares.sum(), 0) * np.square(mean)
        if bag is not None:
            shares, held = _held(encoder, levels, bag)
            variance += np.abs(shares) @ np.square(held)
        variances[inputs] += variance.mean() / len(inputs) ** 2
    if sums:
        variances *= np.divide(sums.first, sums.second, out=np.ones_like(variances), where=sums.second > 0)
    return np.sqrt(variances)
