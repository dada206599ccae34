"""The solver for a penalty with constraints."""

from dataclasses import replace

import torch
from torch import Tensor

from torchlin.solvers.auto import AutoSolver
from torchlin.solvers.base import Report, Settings, Solver
from torchlin.solvers.constrained.faces import ChainSketcher
from torchlin.solvers.constrained.lagrangian import ConstrainedObjective, ConstrainedStopping
from torchlin.solvers.constrained.steps import ProjectedNewtonCG
from torchlin.solvers.parts.centring import centre_levels
from torchlin.solvers.parts.outliers import RobustScales
from torchlin.solvers.parts.scales import Scales
from torchlin.solvers.parts.smoothing import Point
from torchlin.solvers.parts.stopping import Estimate
from torchlin.solvers.problem import Problem
from torchlin.solvers.state import State

_SAMPLE_ROWS = 100_000
# The epochs of the free fit: if it is only a start, and if it has directions to decide.
_ROUGH_EPOCHS, _DECIDING_EPOCHS = 1, 10


class ConstrainedSolver(Solver):
    """Starts from the projection of a rough, free fit. An epoch is one projected Newton step."""

    saved = (*Solver.saved, "_objective", "_stopping", "_steps", "_point")

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        sample = problem.data[:_SAMPLE_ROWS]
        self._scales = Scales.of(problem, sample)
        usual = RobustScales.of(problem, sample, self._scales)
        assert problem.penalty.constraints is not None
        # A fixed weight has no derivative in the Lagrangian, and must get none from the intercept's.
        fixed = torch.from_numpy(problem.penalty.constraints.fixed).to(usual.medians.device)
        self._usual = usual._replace(medians=usual.medians.index_fill(0, fixed, 0))
        self._start_afresh()

    def _start_afresh(self) -> None:
        problem, constraints = self.problem, self.problem.penalty.constraints
        assert constraints is not None
        epochs = _DECIDING_EPOCHS if constraints.is_undecided else _ROUGH_EPOCHS
        rough = replace(self.settings, tol=None, max_epochs=epochs, accurate=False)
        free = AutoSolver(replace(problem, penalty=problem.penalty.unconstrained()), rough)
        free.run()
        w, shares = free.result()[0], constraints.read(self._scales.mean_squares)
        del free
        constraints = problem.world.broadcast_object(constraints.decided(constraints.read(w), shares))
        self._objective = objective = ConstrainedObjective(
            problem, self.tol, self._scales, self._usual, constraints
        )
        self._sketcher = ChainSketcher(objective, self.generator)
        if problem.dtype == torch.float64 and problem.may_be_degenerate:
            objective.widen()

        def projection(w: Tensor) -> Point:
            nearest = constraints.written(w, constraints.projected(constraints.read(w), shares))
            return objective.evaluate(centre_levels(problem, nearest))

        point, (constant, level) = projection(w), problem.best_constant()
        if not point.objective < level:  # The free fit leant on what the constraints forbid.
            point = projection(w if point.objective < projection(constant).objective else constant)
        objective.find_rare_levels(point, constraints.features)
        self._start(point, 0)

    def _start(self, point: Point, spent: int) -> None:
        self._reopen()
        self._stopping = ConstrainedStopping(self._objective, self._usual, self.tol, self.settings.accurate)
        self._steps = ProjectedNewtonCG(self._objective, self._sketcher, self._stopping, spent)
        self._point, self._estimate = point, Estimate()
        self.w, self.objective = point.w.to(self.problem.dtype), point.objective

    def warm_start(self, problem: Problem) -> None:
        """Directions are decided again, as a fit under this penalty alone would decide them."""
        super().warm_start(problem)
        assert problem.penalty.constraints is not None
        if problem.penalty.constraints.is_undecided:
            self._start_afresh()
            return
        objective = self._objective
        objective.update_multipliers(self._point.w, 1.0)
        objective.penalise(problem)
        point = objective.evaluate(self._point.w)
        objective.find_rare_levels(point, objective.constraints.features)
        self._start(point, self._steps.spent)

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        point = Point.restored(state["_point"])
        assert point is not None
        self._point = point

    def begin_epoch(self) -> int:
        self._point = self._objective.oriented(self._steps.begin(self._point))
        return 1

    def step(self, index: int) -> Report:
        self._point, self._estimate = self._steps.step(self._point, 1.0)
        self.w = self._point.w.to(self.w)
        return Report.unclipped(len(self.problem.data))

    def end_epoch(self) -> None:
        stopping = self._stopping
        self._ran("projected-newton")
        stopping.judge(self._point, self._estimate, stepped=True)
        self.objective = self._point.objective
        self.converged, self.stop_reason = stopping.converged, stopping.reason
        self._note_gap(self.objective, stopping.lower)
        if stopping.wants_float64:
            self._objective.widen()
            self._start(self._objective.evaluate(self._point.w.double()), self._steps.spent)

    def result(self) -> tuple[Tensor, float]:
        return self._objective.answer(self._point)
