"""The kernel matrix of the training rows, of which as many rows are kept as there is room for."""

import numpy as np
import torch

from torchlin.batch import Batch
from torchlin.kernels.rbf import RBF
from torchlin.kernels.rbf.geometry import LEAST_EXPONENT

_BLOCK_ENTRIES = 1 << 20


class KernelCache:
    """All outputs share it. Threads may call `block` at once, but nothing else.

    Attributes:
        held: the row in each place, or -1.
    """

    def __init__(self, rbf: RBF, rows: Batch, size: float, threads: int) -> None:
        """`size` is in bytes. Memory on the host is taken only as it is filled."""
        self._threads, self._size, self._count = threads, size, len(rows)
        self._memory = torch.empty(0, dtype=torch.uint8)
        self.restart(rbf, rows)

    def restart(self, rbf: RBF, rows: Batch) -> None:
        """Go on to some of the first rows, empty. The memory is used again, as new memory is slow to fill."""
        self.rbf, self.rows = rbf, rows.to(rbf.device)
        if self._memory.dtype != rbf.dtype:
            self._memory = self._stored = torch.empty(0)  # Or there would be two for a moment.
            self._memory = rbf.empty(1, int(min(self._count**2, self._size / rbf.dtype.itemsize)))[0]
        capacity = min(len(rows), len(self._memory) // len(rows))
        self._stored = self._memory[: capacity * len(rows)].view(capacity, len(rows))
        self.held, self._places = np.full(capacity, -1), np.full(len(rows), -1)

    def _store(self, rows: np.ndarray, places: np.ndarray) -> None:
        evicted = self.held[places]
        self._places[evicted[evicted >= 0]] = -1
        self.held[places], self._places[rows] = rows, places
        self.rbf.write(self.rows[rows], self.rows, self._stored, torch.from_numpy(places), self._threads)

    def refill(self, held: np.ndarray) -> None:
        """Hold what another cache of these rows did, as far as there is room."""
        held = held[: len(self.held)]
        self._store(held[held >= 0], np.flatnonzero(held >= 0))

    def rescale_gamma(self, rbf: RBF) -> None:
        """Go on to a larger gamma. Its values are powers of those held, so no distance is computed again."""
        filled = self._stored[: np.count_nonzero(self.held >= 0)]
        for rows in filled.split(max(1, _BLOCK_ENTRIES // len(self.rows))):
            rows.log_().mul_(rbf.gamma / self.rbf.gamma).clamp_(min=LEAST_EXPONENT).exp_()
        self.rbf = rbf

    def keep(self, rows: np.ndarray, needed: np.ndarray) -> None:
        """Store as many of these rows as fit, in place of any that the mask `needed` leaves out.

        The solver goes round all the rows that it needs, so evicting the oldest would leave no hit at all.
        """
        missing = rows[self._places[rows] < 0]
        spare = np.flatnonzero(self.held < 0)
        if len(spare) < len(missing):
            spare = np.append(spare, np.flatnonzero((self.held >= 0) & ~needed[self.held]))
            missing = missing[needed[missing]]
        if count := min(len(spare), len(missing)):
            self._store(missing[:count], spare[:count])

    def misses(self, rows: np.ndarray) -> int:
        return int(np.count_nonzero(self._places[rows] < 0))

    def block(self, rows: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
        """These rows in a new order, and the kernel among them on the host."""
        is_held = self._places[rows] >= 0
        old, new = rows[is_held], rows[~is_held]
        if not len(old):
            chosen = self.rows[rows]
            return rows, self.rbf.values(chosen, chosen, threads).cpu().numpy()
        rows, out = np.append(old, new), self.rbf.empty(len(rows), len(rows))
        self.rbf.gather(self._stored, torch.from_numpy(self._places[old]), torch.from_numpy(rows), out)
        if len(new):
            out[len(old) :, : len(old)] = out[: len(old), len(old) :].T
            others = self.rows[new]
            out[len(old) :, len(old) :] = self.rbf.values(others, others, threads)
        return rows, out.cpu().numpy()

    def product(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """`weights.T @ K[rows]`."""
        places = self._places[rows]
        held, missed = (torch.from_numpy(weights[part]) for part in (places >= 0, places < 0))
        total = self.rbf.stored_product(
            held, self._stored, torch.from_numpy(places[places >= 0]), self._threads
        )
        if len(missed):
            total += self.rbf.product(missed, self.rows[rows[places < 0]], self.rows, self._threads)
        return total.cpu().numpy()
