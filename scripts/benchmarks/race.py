"""Finding each contestant's cheapest setting for one case, and timing it there."""

import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks import cache
from benchmarks.cases import Case
from benchmarks.contestant import Contestant, Task
from benchmarks.worker import Run, Worker, WorkerError

# Rungs that the search climbs at a time, about doubling the work, before it bisects.
_STRIDE = 3
# Short fits are repeated until they have taken the first of these, and none begins after the second.
_SHORTEST, _LONGEST = 0.3, 12.0
#: The note of a peer that more time would not help.
LEVELS_OFF = "levels off above the gap"
TIMED_OUT = "not within"


@dataclass(frozen=True)
class Result:
    """Where the gap was not `reached`, the closest run that ended in time, if any, and a `note` on why."""

    contestant: str
    reached: bool = False
    setting: float | None = None
    seconds: float | None = None
    gap: float | None = None
    peak_bytes: int | None = None
    note: str = ""
    #: The quickest run that came within twice the gap.
    near_seconds: float | None = None

    def timed_out_before(self, limit: float) -> bool:
        """Whether it was stopped well short of this limit."""
        return self.note.startswith(TIMED_OUT) and 1.2 * float(self.note.split()[-2]) < limit


def _finer(ladder: Sequence[float]) -> list[float]:
    """With two more counts of iterations between each two."""
    if not isinstance(ladder[0], int):
        return list(ladder)
    return sorted(
        {round(low + (high - low) * third / 3) for low, high in pairwise(ladder) for third in range(4)}
    )


def _next_rung(fine: list[float], coarse: Sequence[float], failed: int, passed: int, stride: int) -> int:
    if passed < len(fine):
        return (failed + passed) // 2
    above = [rung for rung in map(fine.index, coarse) if rung > failed]
    return above[:stride][-1] if above else passed


def _has_levelled_off(tried: list[Result]) -> bool:
    """Whether three settings in a row have ended at one gap, after earlier ones that did not."""
    gaps = [result.gap or 0 for result in tried]
    return len(gaps) > 3 and max(gaps[-3:]) < min(1.05 * min(gaps[-3:]), gaps[0] / 2)


class Race:
    def __init__(self, case: Case, folder: Path) -> None:
        X, y = case.data
        classes, labels = np.unique(y, return_inverse=True)
        self.case = case
        width = case.reference.design.matrix.width
        self.task = Task(case.loss, case.C, len(classes), width, case.l1_ratio, len(y), case.scale)
        self._labels = labels.astype(np.int8 if len(classes) < 128 else np.int16)
        self._data = folder / "data.pickle"
        with self._data.open("wb") as file:
            pickle.dump((X, self._labels), file, protocol=5)
        self._worker = partial(Worker, task=self.task, data=self._data, environment={})

    def remembered(self, peer: Contestant) -> Result | None:
        found = cache.read(self._key(peer))
        return found and Result(**found)

    def remember(self, peer: Contestant, result: Result) -> None:
        cache.write(self._key(peer), asdict(result))

    def search(self, peer: Contestant, limit: float) -> Result:
        """The cheapest setting on the peer's ladder that reaches the gap within `limit` seconds."""
        tried: list[Result] = []
        note, ladder, failed, rung = LEVELS_OFF, _finer(peer.ladder), -1, 0
        passed, stride = len(ladder), _STRIDE
        while failed < rung < passed:
            try:
                with self._worker(peer) as worker:
                    while failed < rung < passed:
                        tried.append(
                            result := self._with_gap(worker.fit(ladder[rung], limit), peer, ladder[rung])
                        )
                        failed, passed = (failed, rung) if result.reached else (rung, passed)
                        if passed == len(ladder) and _has_levelled_off(tried):
                            failed = passed
                        # Near the limit, a whole stride would overshoot it.
                        stride = 1 if (result.seconds or 0) > 0.6 * limit else stride
                        rung = _next_rung(ladder, peer.ladder, failed, passed, stride)
            except TimeoutError:  # A cheaper setting may still do.
                note, passed = f"{TIMED_OUT} {limit:.3g} s", rung
                rung = (
                    (failed + passed) // 2
                    if tried
                    and (tried[-1].gap or 0) < 10 * self.case.target
                    and (tried[-1].seconds or 0) < 0.6 * limit
                    else passed
                )
            except WorkerError as error:
                note, passed = f"failed: {error}", rung
        near = [result.seconds or 0 for result in tried if (result.gap or 0) <= 2 * self.case.target]
        closest = min(tried, key=lambda result: result.gap or 0, default=Result(peer.name))
        found = next((result for result in reversed(tried) if result.reached), replace(closest, note=note))
        return replace(found, near_seconds=min(near, default=None))

    def time(self, contestant: Contestant, setting: float | None, repeats: int, limit: float) -> Result:
        """The best of `repeats` runs, or of as many as start within `_LONGEST`.

        Memory is the first run's, because later ones reuse what the allocator has kept.
        """
        fits: list[Run] = []
        try:
            with self._worker(contestant) as worker:
                while (spent := sum(fit.seconds for fit in fits)) < _LONGEST and (
                    len(fits) < repeats or spent < _SHORTEST
                ):
                    fits.append(worker.fit(setting, limit))
        except TimeoutError:
            return Result(contestant.name, note=f"{TIMED_OUT} {limit:.3g} s")
        except WorkerError as error:
            return Result(contestant.name, note=f"failed: {error}")
        # Only now: after a gap is computed, BLAS's threads spin, and would take a core from the next fit.
        for fit in sorted(fits, key=lambda fit: fit.seconds):
            if (best := self._with_gap(fit, contestant, setting)).reached:
                break
        return replace(best, peak_bytes=fits[0].peak_bytes)

    def compile_seconds(self, contestant: Contestant) -> float:
        """A new process's first fit with an empty numba cache, less the same with that cache filled."""
        seconds = []
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(2):
                with self._worker(contestant, environment={"NUMBA_CACHE_DIR": folder}) as worker:
                    seconds.append(worker.first_fit_seconds)
        return seconds[0] - seconds[1]

    def _with_gap(self, run: Run, contestant: Contestant, setting: float | None) -> Result:
        gap = self.case.gap(run.model)
        return Result(contestant.name, gap <= self.case.target, setting, run.seconds, gap, run.peak_bytes)

    def _key(self, peer: Contestant) -> str:
        problem = self.case.reference.design.digest, self._labels, self.task, self.case.target
        return "setting-" + cache.digest(*problem, peer.name, peer.options)
