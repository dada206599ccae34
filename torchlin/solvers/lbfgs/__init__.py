"""L-BFGS, for Hessians that are too dear to factor: many numbers, or many classes. Under L1 it is OWL-QN."""

from torchlin.solvers.lbfgs.solver import LBFGS

__all__ = ["LBFGS"]
