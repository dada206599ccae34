"""The bridge from tensors to the compiled loops."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from torchlin.batch import UNKNOWN, Batch
from torchlin.kernels.base import SHARP, Backend, Rule, Smoothing, Sums
from torchlin.kernels.cpu.descend import descend, scratch_for_descent
from torchlin.kernels.cpu.gram import table_gram
from torchlin.kernels.cpu.rows import Rows
from torchlin.kernels.cpu.stages import derivatives_stage, hessian_stage
from torchlin.kernels.cpu.sweep import Plan, score, scratch_for, sweep
from torchlin.objective.losses import Loss
from torchlin.runtime.chunks import chunks_of
from torchlin.runtime.cuda import HOST, empty
from torchlin.runtime.jit import thread_count
from torchlin.runtime.simd import LANES, padded

# From this many cells a batch is worth several threads and the cost of a call from Python.
_LARGE_BATCH = 500_000
# The float64 copy of the numbers that a Gram matrix needs is made this many cells at a time.
_GRAM_CELLS, _BAND = 1 << 17, 144
# A column whose codes span more than this is prefetched, in batches of at least this many codes.
_CACHED_LEVELS = 2048
_PREFETCH_CELLS = 100_000
# A matrix library multiplies the numbers in blocks with so many scores, and at least so many rows.
_BLOCK_SCORES, _FEWEST_BLOCK_ROWS = 1 << 18, 1024

_NO_COLUMNS = np.empty(0, np.int64)
_NO_FLOATS = np.empty(0, np.float32)
_NO_RAGGED = (np.empty(0, np.int64), np.empty(0, np.uint32), _NO_FLOATS)


def _floats(tensor: Tensor | None) -> np.ndarray:
    return _NO_FLOATS if tensor is None else tensor.view(-1).numpy()


def as_rows(batch: Batch) -> Rows:
    ragged = _NO_RAGGED
    if batch.ragged:
        offsets, codes, values = (part.numpy() for part in batch.ragged)
        ragged = (offsets, codes.view(np.uint32), values)
    codes, wide = batch.codes.numpy().view(np.uint32), _NO_COLUMNS
    if codes.size >= _PREFETCH_CELLS and codes[:128].max() > _CACHED_LEVELS:
        wide = np.flatnonzero(np.ptp(codes[:128], axis=0) > _CACHED_LEVELS)
    return Rows(_floats(batch.numbers), batch.numbers.shape[1], codes, *ragged, wide)


def _plan(
    batch: Batch,
    stage: int,
    coupled: bool,
    smoothing: Smoothing,
    terms: int = 0,
    squared: bool = False,
    baseline: Tensor | None = None,
    kept: Tensor | None = None,
) -> Plan:
    assert batch.targets is not None
    settings = (
        float(smoothing.sharpness),
        float(smoothing.score_scale),
        terms,
        int(squared),
        int(coupled),
        1,
    )
    arrays = map(_floats, (batch.weights, smoothing.centers, baseline, kept, None))
    return Plan(stage, *settings, batch.targets.numpy(), *arrays)


def _suits_blas(batch: Batch, outputs: int) -> bool:
    """Whether the numbers' products are large enough for a matrix library's packing to pay."""
    return outputs > LANES and batch.numbers.shape[1] > 2 * LANES and len(batch) > 4 * LANES


def _in_blocks(rows: Rows, plan: Plan, outputs: int) -> Iterator[tuple[slice, Rows, Plan]]:
    """Without their numbers, and so few that their scores stay in cache between the products."""
    size = max(_BLOCK_SCORES // (outputs + rows.width // 4), _FEWEST_BLOCK_ROWS)
    size = -(-len(rows.codes) // -(-len(rows.codes) // size))
    products = np.empty(size * outputs, np.float32)
    for block in chunks_of(len(rows.codes), size):
        codes, scores = rows.codes[block], slice(block.start * outputs, None)
        yield (
            block,
            rows._replace(numbers=_NO_FLOATS, codes=codes, offsets=rows.offsets[block.start :]),
            plan._replace(
                targets=plan.targets[block],
                weights=plan.weights[block],
                given=plan.given[scores],
                baseline=plan.baseline[scores],
                kept=plan.kept[scores],
                products=products[: len(codes) * outputs],
            ),
        )


def _work(batch: Batch, outputs: int) -> int:
    """A pass's cost, in cells. Numbers and outputs go several to an instruction."""
    cells = batch.cells - batch.numbers.numel() * 3 // 4 + 8 * len(batch)
    return cells * (1 if outputs == 1 else 2 + outputs // 8)


class NumbaBackend(Backend):
    name, has_coordinates = "numba", True

    def __init__(self) -> None:
        self._buffers = np.empty((0, 0, 0), np.float32)

    def scores(self, batch: Batch, w: Tensor) -> Tensor:
        rows, outputs = as_rows(batch), w.shape[1]
        out, parts = empty((len(batch), outputs), torch.float32, HOST), thread_count(_work(batch, outputs))
        if blas := _suits_blas(batch, outputs) and not self.row_by_row:
            torch.mm(batch.numbers, w[: rows.width], out=out)
            rows = rows._replace(numbers=_NO_FLOATS)
        score(parts, (rows, w.numpy(), scratch_for(parts, rows.width, outputs, not blas), _floats(out)))
        return out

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
        terms = 3 if loss.nonsmooth else 1
        plan = _plan(
            batch, derivatives_stage(loss), loss.coupled, smoothing, terms, baseline=baseline, kept=out
        )
        total, sums = self._sweep(batch, plan, w)
        return total, Sums(*map(torch.from_numpy, sums.sum(0)))

    def losses(
        self, batch: Batch, w: Tensor, loss: Loss, smoothing: Smoothing = SHARP, out: Tensor | None = None
    ) -> Tensor:
        plan = _plan(batch, derivatives_stage(loss), loss.coupled, smoothing, 1, kept=out)
        return torch.from_numpy(self._sweep(batch, plan._replace(scatters=0), w)[1][:, 0].sum(0))

    def gradient_loop(self, batch: Batch, features: int, loss: Loss, out: Tensor) -> tuple[int, tuple]:
        """For compiled code that takes many gradients of one output: `sweep`'s address and job."""
        rows, plan = as_rows(batch), _plan(batch, derivatives_stage(loss), False, SHARP, 1, kept=out)
        w, result, buffers = padded((features, 1)), padded((features, 1)), np.empty((0, 0, 0), np.float32)
        job = (rows, plan, w, result, buffers, scratch_for(1, rows.width, 1), np.zeros((1, 3, 1)))
        return sweep.address(job), job

    def transposed(self, batch: Batch, values: Tensor, zeros: Tensor) -> Tensor:
        return self._sweep(batch, _plan(batch, 0, False, Smoothing(centers=values.contiguous())), zeros)[0]

    def hessian_product(
        self, batch: Batch, v: Tensor, loss: Loss, sharpness: float, derivatives: Tensor
    ) -> Tensor:
        plan = _plan(batch, hessian_stage(loss), loss.coupled, Smoothing(sharpness, derivatives))
        return self._sweep(batch, plan, v)[0]

    def hessian_diagonal(
        self, batch: Batch, features: int, loss: Loss, sharpness: float, derivatives: Tensor
    ) -> Tensor:
        stage = hessian_stage(loss, diagonal=True)
        plan = _plan(batch, stage, False, Smoothing(sharpness, derivatives), squared=True)
        return self._sweep(batch, plan, torch.empty(features, derivatives.shape[1], dtype=torch.float32))[0]

    def _sweep(self, batch: Batch, plan: Plan, w: Tensor) -> tuple[Tensor, np.ndarray]:
        rows, (features, outputs), work = as_rows(batch), w.shape, _work(batch, w.shape[1])
        if plan.squared:
            rows = rows._replace(ragged_values=np.square(rows.ragged_values))
        # Each thread costs one more buffer to clear and add up.
        parts = min(thread_count(work), max(1, work // w.numel()))
        shape = (features + -(-LANES // outputs), outputs)
        if len(self._buffers) < parts - 1 or self._buffers.shape[1:] != shape:
            self._buffers = np.empty((parts - 1, *shape), np.float32)
        buffers = torch.from_numpy(self._buffers[: (parts - 1) * plan.scatters]).zero_()
        # The padding keeps the threads' sums out of each other's cache lines.
        result, sums = padded((features, outputs)), np.zeros((parts, 3, outputs + 8))
        total = torch.from_numpy(result)
        blas = _suits_blas(batch, outputs)
        shared = (w.numpy(), result, self._buffers, scratch_for(parts, rows.width, outputs, not blas), sums)
        if blas:  # MKL is faster this way round.
            by_output = total.new_zeros((outputs, rows.width * plan.scatters))
            for block, some, their_plan in _in_blocks(rows, plan, outputs):
                numbers, products = (
                    batch.numbers[block],
                    torch.from_numpy(their_plan.products).view(-1, outputs),
                )
                if plan.stage and not plan.squared:
                    torch.mm(numbers, w[: rows.width], out=products)
                sweep(parts, (some, their_plan, *shared))
                if plan.scatters:
                    by_output.addmm_(products.T, numbers.square() if plan.squared else numbers)
            if plan.scatters:
                total[: rows.width] += by_output.T
        else:
            sweep(parts, (rows, plan, *shared))
        for buffer in buffers:
            total += buffer[:features]
        result[rows.width + 1 + UNKNOWN] = 0
        return total, sums[..., :-8]

    def gram(self, batch: Batch, weights: Tensor, subset: Tensor, features: int) -> Tensor:
        # In NumPy but for the product: a search makes many small ones, and torch's calls cost more.
        width, size, chosen = batch.numbers.shape[1], len(subset), subset.numpy()
        dense = int(np.searchsorted(chosen, width, "right"))
        slots = np.full(features - width - 1, -1, np.int32)
        slots[chosen[dense:] - width - 1] = np.arange(size - dense)
        parts = thread_count((batch.cells - batch.numbers.numel()) * 8)
        below, gram = np.zeros((parts, size - dense, size)), np.zeros((size, size))
        entries = np.diff(batch.ragged.offsets.numpy()).max(initial=0) if batch.ragged else 0
        longest = batch.codes.shape[1] + 8 + int(entries)
        found = (np.empty((parts, longest), np.uint64), np.empty((parts, longest)))
        numbers = chosen[chosen < width]
        step, corner = max(_GRAM_CELLS // max(dense, 1), 1024), torch.from_numpy(gram[:dense, :dense])
        for start in range(0, len(batch), step):
            block = batch if step >= len(batch) else batch[start : start + step]
            row_weights, lead = (
                weights.numpy()[start : start + step].astype(np.float64),
                np.empty((len(block), dense)),
            )
            cells = block.numbers.numpy()
            lead[:, : len(numbers)] = cells if len(numbers) == width else cells.take(numbers, 1)
            lead[:, len(numbers) :] = 1
            left, right = torch.from_numpy(lead * row_weights[:, None]).T, torch.from_numpy(lead)
            # Only as far as the diagonal: torch has no symmetric product.
            for band in chunks_of(dense, _BAND):
                corner[band, : band.stop].addmm_(left[band], right[:, : band.stop])
            if size > dense:
                table_gram(parts, (as_rows(block), row_weights, lead, slots, *found, below))
        for band in chunks_of(dense, _BAND)[1:]:
            gram[: band.start, band] = gram[band, : band.start].T
        half = below.sum(0)
        gram[dense:] += half
        gram[:, dense:] += half.T
        return torch.from_numpy(gram)

    def descend(
        self,
        batch: Batch,
        w: Tensor,
        loss: Loss,
        rule: Rule,
        rates: Tensor,
        factors: Tensor,
        squares: Tensor | None,
    ) -> Tensor:
        if _work(batch, w.shape[1]) >= _LARGE_BATCH * len(rates):
            return super().descend(batch, w, loss, rule, rates, factors, squares)
        settings = (
            rule.batch_size,
            *map(float, (rule.mean_weight, rule.l2, rule.l1, rule.clip_norm, rule.radius)),
        )
        sums = np.empty((0, 0), np.float32) if squares is None else squares.numpy()
        norms = np.empty(len(rates))
        plan = _plan(batch, derivatives_stage(loss), loss.coupled, SHARP)
        scratch = scratch_for_descent(batch.numbers.shape[1], *w.shape)
        descend(
            as_rows(batch),
            plan,
            w.numpy(),
            settings,
            rates.double().numpy(),
            _floats(factors),
            sums,
            norms,
            scratch,
        )
        return torch.from_numpy(norms)
