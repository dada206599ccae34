"""Passes in which the host never waits for the GPU."""

import warnings

import fake_gpu
import pytest
import torch

from torchlin import LogisticRegression
from torchlin.solvers.sgd import SGDSolver
from torchlin.solvers.svrg_newton import SVRGNewton

pytestmark = [pytest.mark.triton, pytest.mark.usefixtures("whole_tiles")]


@pytest.mark.parametrize(("solver", "kind"), [("auto", SVRGNewton), ("sgd", SGDSolver)])
def test_the_host_does_not_wait_inside_a_pass(gpu, table, monkeypatch, solver, kind):
    step, watched = kind.step, []

    def strict_step(self, index):
        # The first pass measures curvature once on its way, and a full-batch step is no pass.
        if solver == "auto" and (self._passes is None or self._point is None):
            return step(self, index)
        watched.append(index)
        with fake_gpu.no_waiting():
            return step(self, index)

    monkeypatch.setattr(kind, "step", strict_step)
    with warnings.catch_warnings(action="ignore"):
        model = LogisticRegression(solver=solver, batch_size=500, max_epochs=3, tol=1e-7, backend="triton")
        model.set_params(device=gpu).fit(*table(2000))
    assert len(watched) >= 3


def test_strays_and_waits_are_caught(gpu):
    there = torch.ones(3, device=gpu)
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(3)
    with pytest.raises(TypeError, match="to numpy"):
        there.numpy()
    with pytest.raises(RuntimeError, match="synchronizing"), fake_gpu.no_waiting():
        float(there.sum())
