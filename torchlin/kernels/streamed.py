"""A card's kernels, for rows that do not fit on it."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from torchlin.batch import Batch
from torchlin.card import BLOCK_CELLS, Uploads
from torchlin.formulas.losses import Loss
from torchlin.kernels.base import SHARP, Backend, Rounding, Rule, Sums


class Streamed(Backend):
    """Takes and returns tensors on the host, and sends the rows through `inner` a block at a time."""

    def __init__(self, inner: Backend, device: torch.device) -> None:
        self.name = f"{inner.name}, streamed"
        self._inner, self._device, self._uploads = inner, device, Uploads(device)

    def _blocks(
        self, batch: Batch, outputs: int, *by_row: Tensor | None, multiple: int = 1
    ) -> Iterator[tuple[slice, Batch, list[Any]]]:
        """Stretches of rows on the card, each with its part of the arrays `by_row`."""
        cells = batch.cells + len(batch) * 3 * outputs
        size = max(1, len(batch) * BLOCK_CELLS // max(cells, 1) // multiple) * multiple
        stretches = [slice(*ends) for ends in pairwise([*range(0, len(batch), size), len(batch)])]
        send = self._uploads.send
        return self._uploads.ahead(
            (rows, batch[rows].map(send), [None if array is None else send(array[rows]) for array in by_row])
            for rows in stretches
        )

    def scores(self, batch: Batch, w: Tensor) -> Tensor:
        out, there = w.new_empty((len(batch), w.shape[1])), w.to(self._device)
        for rows, block, _ in self._blocks(batch, w.shape[1]):
            out[rows] = self._inner.scores(block, there)
        return out

    def gradient(
        self,
        batch: Batch,
        w: Tensor,
        loss: Loss,
        rounding: Rounding = SHARP,
        *,
        baseline: Tensor | None = None,
        out: Tensor | None = None,
    ) -> tuple[Tensor, Sums]:
        w = w.to(self._device)
        total, sums = torch.zeros_like(w), w.new_zeros((3, w.shape[1]), dtype=torch.float64)
        for rows, block, (centers, base) in self._blocks(batch, w.shape[1], rounding.centers, baseline):
            slopes = None if out is None else w.new_empty((len(block), w.shape[1]))
            part, terms = self._inner.gradient(
                block, w, loss, rounding._replace(centers=centers), baseline=base, out=slopes
            )
            total += part
            sums += torch.stack(terms)
            if out is not None and slopes is not None:
                out[rows] = slopes
        return total.cpu(), Sums(*sums.cpu())

    def hessian_product(
        self, batch: Batch, v: Tensor, loss: Loss, sharpness: float, slopes: Tensor
    ) -> Tensor:
        v = v.to(self._device)
        total = torch.zeros_like(v)
        for _, block, (own,) in self._blocks(batch, v.shape[1], slopes):
            total += self._inner.hessian_product(block, v, loss, sharpness, own)
        return total.cpu()

    def hessian_diagonal(
        self, batch: Batch, features: int, loss: Loss, sharpness: float, slopes: Tensor
    ) -> Tensor:
        total = slopes.new_zeros((features, slopes.shape[1]), device=self._device)
        for _, block, (own,) in self._blocks(batch, slopes.shape[1], slopes):
            total += self._inner.hessian_diagonal(block, features, loss, sharpness, own)
        return total.cpu()

    def gram(self, batch: Batch, weights: Tensor, head: Tensor, features: int) -> Tensor:
        head = head.to(self._device)
        total = head.new_zeros((len(head), len(head)), dtype=torch.float64)
        for _, block, (own,) in self._blocks(batch, 1, weights):
            total += self._inner.gram(block, own, head, features)
        return total.cpu()

    def descend(
        self, batch: Batch, w: Tensor, loss: Loss, rule: Rule, rates: Tensor, squares: Tensor | None
    ) -> Tensor:
        there, rates = w.to(self._device), rates.to(self._device)
        sums, norms = None if squares is None else squares.to(self._device), []
        for rows, block, _ in self._blocks(batch, w.shape[1], multiple=rule.batch_size):
            own = rates[rows.start // rule.batch_size : -(-rows.stop // rule.batch_size)]
            norms.append(self._inner.descend(block, there, loss, rule, own, sums))
        w.copy_(there)
        if squares is not None and sums is not None:
            squares.copy_(sums)
        return torch.cat(norms).cpu()
