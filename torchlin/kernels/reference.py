"""The torch back end: the readable reference, for any device and either float type."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchlin.batch import UNKNOWN, Batch
from torchlin.kernels.base import SHARP, Backend, Smoothing, Sums
from torchlin.objective.losses import Loss, signs
from torchlin.runtime.chunks import chunks_of

# Rows are taken in blocks of about this many cells, which bounds the temporaries.
_BLOCK_CELLS, _GPU_BLOCK_CELLS = 1 << 22, 1 << 25
# A sparse product pays where fewer than one entry in so many is filled.
_SPARSE = 16


def linear(batch: Batch, dense: Tensor, intercept: Tensor, table: Tensor) -> Tensor:
    """(rows, outputs) scores from the three parts of the weights, differentiable by autograd."""
    return _with_table(torch.addmm(intercept, batch.numbers, dense), batch, table)


def allows_tf32(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"


def times(left: Tensor, right: Tensor) -> Tensor:
    """A product that keeps float32's digits even if the caller has let torch use TF32."""
    if allows_tf32(left):
        return (left.double() @ right.double()).to(left.dtype)
    return left @ right


def _with_table(scores: Tensor, batch: Batch, table: Tensor) -> Tensor:
    learning = table.requires_grad and torch.is_grad_enabled()
    if batch.codes.numel() and learning and table.shape[1] == 1 and not table.is_cuda:
        # On the CPU this is five times as fast as a bag, which sorts the codes for its gradient.
        found = table[:, 0].index_select(0, batch.codes.flatten().long()).view(batch.codes.shape)
        scores = scores + (found * (batch.codes != UNKNOWN)).sum(1, keepdim=True)
    elif batch.codes.numel():
        scores = scores + embedding_bag(batch.codes, table, mode="sum", padding_idx=UNKNOWN)
    if batch.ragged:
        offsets, codes, values = batch.ragged
        scores = scores + embedding_bag(
            codes.long(), table, offsets[:-1], mode="sum", per_sample_weights=values
        )
    return scores


def _blocks(batch: Batch, cells: int) -> Iterator[tuple[slice, Batch]]:
    size = max(1, len(batch) * (_GPU_BLOCK_CELLS if batch.numbers.is_cuda else _BLOCK_CELLS) // max(cells, 1))
    for rows in chunks_of(len(batch), size):
        yield rows, batch if size >= len(batch) else batch[rows]


def _spread(batch: Batch, outputs: int) -> int:
    """The cells that a pass holds: the numbers, and for each output a value by row and by code."""
    return batch.numbers.numel() + (batch.cells - batch.numbers.numel() + len(batch)) * outputs


def weighted(batch: Batch, values: Tensor) -> Tensor:
    return values if batch.weights is None else values * batch.weights[:, None]


def _has_levels(batch: Batch) -> bool:
    return bool(batch.codes.numel() or batch.ragged)


def _add_rows(table: Tensor, codes: Tensor, values: Tensor) -> None:
    table.scatter_add_(0, codes.long()[:, None].expand_as(values), values)


def as_dense(batch: Batch, subset: Tensor, features: int) -> Tensor:
    """`X[:, subset]` in float64."""
    size, width = len(subset), batch.numbers.shape[1]
    # Other features land in one spare column.
    slots = subset.new_full((features,), size).index_copy_(
        0, subset, torch.arange(size, device=subset.device)
    )
    dense = subset.new_zeros((len(batch), size + 1), dtype=torch.float64)
    dense[:, slots[:width]] = batch.numbers.double()
    dense[:, slots[width]] = 1
    places = slots[width + 1 :][batch.codes]
    dense.scatter_add_(1, places, dense.new_ones(1).expand(places.shape))
    if batch.ragged:
        places = slots[width + 1 :][batch.ragged.codes]
        dense.index_put_((batch.ragged.owners(), places), batch.ragged.values.double(), accumulate=True)
    return dense[:, :size]


def _softmax(scores: Tensor, positive: Tensor) -> tuple[Tensor, Tensor]:
    """Losses and derivatives. The true class's is minus the others' sum, as `p - 1` loses digits."""
    logs = scores.log_softmax(1)
    others = torch.where(positive, 0, logs.exp())
    return torch.where(positive, -logs, 0), torch.where(positive, -others.sum(1, keepdim=True), others)


class TorchBackend(Backend):
    name = "torch"

    def scores(self, batch: Batch, w: Tensor) -> Tensor:
        width = batch.numbers.shape[1]
        scores = times(batch.numbers, w[:width].T.contiguous().T).add_(w[width])
        return self._plus_levels(scores, batch, w[width + 1 :]) if _has_levels(batch) else scores

    def _plus_levels(self, scores: Tensor, batch: Batch, table: Tensor) -> Tensor:
        return _with_table(scores, batch, table)

    def _add_transposed(self, total: Tensor, batch: Batch, values: Tensor, squared: bool = False) -> None:
        """`total += X.T @ (weights * values)`, or the same with the entries of `X` squared."""
        values, width = weighted(batch, values), batch.numbers.shape[1]
        # This way round MKL is up to five times as fast.
        total[:width].add_(times(values.T, batch.numbers.square() if squared else batch.numbers).T)
        total[width].add_(values.sum(0))
        if _has_levels(batch):
            self._add_to_levels(total[width + 1 :], batch, values, squared)

    def _add_to_levels(self, table: Tensor, batch: Batch, values: Tensor, squared: bool) -> None:
        if batch.codes.numel():
            _add_rows(table, batch.codes.flatten(), values.repeat_interleave(batch.codes.shape[1], dim=0))
        if batch.ragged:
            entries = batch.ragged.values.square() if squared else batch.ragged.values
            _add_rows(table, batch.ragged.codes, values[batch.ragged.owners()] * entries[:, None])
        table[UNKNOWN].zero_()

    def gradient(
        self,
        batch: Batch,
        w: Tensor,
        loss: Loss,
        smoothing: Smoothing = SHARP,
        *,
        baseline: Tensor | None = None,
        out: Tensor | None = None,
    ) -> tuple[Tensor, Sums]:
        total = torch.zeros_like(w)
        sums = w.new_zeros((3, w.shape[1]), dtype=torch.float64)
        for rows, block in _blocks(batch, _spread(batch, w.shape[1])):
            assert block.targets is not None
            scores = self.scores(block, w)
            sign = signs(scores, block.targets)
            if loss.coupled:
                losses, derivatives = _softmax(scores, sign > 0)
                terms = [losses]
            else:
                margins = sign * scores
                centers = 0.0 if smoothing.centers is None else smoothing.centers[rows].abs()
                duals = loss.dual(margins, centers, smoothing.sharpness)
                derivatives = -sign * duals
                terms = [loss.value(margins * smoothing.score_scale)]
                if loss.nonsmooth:
                    terms += [duals * (1 - margins), (duals - centers).square() / (2 * smoothing.sharpness)]
            for index, term in enumerate(terms):
                sums[index] += weighted(block, term).sum(0, dtype=torch.float64)
            self._add_transposed(
                total, block, derivatives if baseline is None else derivatives - baseline[rows]
            )
            if out is not None:
                out[rows] = derivatives
        return total, Sums(*sums)

    def hessian_product(
        self, batch: Batch, v: Tensor, loss: Loss, sharpness: float, derivatives: Tensor
    ) -> Tensor:
        total = torch.zeros_like(v)
        for rows, block in _blocks(batch, _spread(batch, v.shape[1])):
            change = self.scores(block, v)
            if loss.coupled:
                assert block.targets is not None
                positive = signs(change, block.targets) > 0
                change = change - (change * positive).sum(1, keepdim=True)
                change = (derivatives[rows] + positive) * (
                    change - (derivatives[rows] * change).sum(1, keepdim=True)
                )
            else:
                change = change * loss.curvature(derivatives[rows].abs(), sharpness)
            self._add_transposed(total, block, change)
        return total

    def hessian_diagonal(
        self, batch: Batch, features: int, loss: Loss, sharpness: float, derivatives: Tensor
    ) -> Tensor:
        total = derivatives.new_zeros((features, derivatives.shape[1]))
        for rows, block in _blocks(batch, _spread(batch, derivatives.shape[1])):
            self._add_transposed(
                total, block, loss.curvature(derivatives[rows].abs(), sharpness), squared=True
            )
        return total

    def gram(self, batch: Batch, weights: Tensor, subset: Tensor, features: int) -> Tensor:
        total = weights.new_zeros((len(subset), len(subset)), dtype=torch.float64)
        for rows, block in _blocks(batch, len(batch) * len(subset) + batch.cells):
            dense = as_dense(block, subset, features)
            mostly_zero = _SPARSE * (block.cells + len(block)) < dense.numel() and not dense.is_cuda
            total.addmm_(dense.to_sparse().T if mostly_zero else dense.T, dense * weights[rows, None])
        return total
