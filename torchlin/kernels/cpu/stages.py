"""What happens to a tile's scores between the two products.

A stage is a small C function that the row loop calls by its address. So the row loop, which is slow
to compile, is compiled once for all losses. A stage works in place on the planes of a scratch block,
each a flat (rows, outputs) array.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import carray, types
from numba.core.ccallback import CFunc

from torchlin.kernels.cpu.lanes import row_sums, spread
from torchlin.kernels.cpu.primitives import compiled, exp, f32, log, log1p, where
from torchlin.objective.losses import LOGISTIC, Loss
from torchlin.runtime.jit import callback, inlined, rebound
from torchlin.runtime.simd import add_to, instruction, item

#: Scores on the way in, and each row's factor for the second product on the way out.
VALUES = 0
#: +1 where a row is of an output's class and -1 elsewhere; under softmax, each row's class.
SIGNS = 1
#: The stored derivatives that the stage needs, if any.
GIVEN = 2
#: Three planes for the terms of `Sums`.
TERMS = 3
SPARE = 6
PLANES = 7

# A class may lead the true one by this much before scores need shifting, for `exp` to stay in range.
_HIGH = 20.0

# Block, plane length, rows, outputs, sharpness, score_scale.
_SIGNATURE = types.void(types.CPointer(types.float32), *[types.int64] * 3, *[types.float32] * 2)

# Bound to one loss's formulas by `stage_address`.
value, dual, curvature = LOGISTIC.value, LOGISTIC.dual, LOGISTIC.curvature
NONSMOOTH = False


def _derivatives(
    block: int, length: int, size: int, outputs: int, sharpness: float, score_scale: float
) -> None:
    planes = carray(block, (PLANES, length))
    values, signs, centers = planes[VALUES], planes[SIGNS], planes[GIVEN]
    losses, tangents, drifts = planes[TERMS], planes[TERMS + 1], planes[TERMS + 2]
    # Several short loops, because LLVM gives up on vectorising one that writes to many arrays.
    for i in range(size * outputs):
        losses[i] = value(values[i] * signs[i] * score_scale)
    if NONSMOOTH:
        for i in range(size * outputs):
            margin = values[i] * signs[i]
            tangents[i] = dual(margin, abs(centers[i]), sharpness) * (1 - margin)
    for i in range(size * outputs):
        values[i] = -signs[i] * dual(values[i] * signs[i], abs(centers[i]), sharpness)
    if NONSMOOTH:
        for i in range(size * outputs):
            moved = abs(values[i]) - abs(centers[i])
            drifts[i] = moved * moved / (f32(2) * sharpness)


@inlined
def _less_own_class(
    values: np.ndarray, classes: np.ndarray, size: int, outputs: int, planes: np.ndarray
) -> None:
    """Take from each row's values that of its class. Two planes of terms are scratch."""
    by_row, repeated = planes[TERMS + 1], planes[TERMS + 2]
    for i in range(size):
        by_row[i] = item(values, i * outputs + int(classes[i]))
    spread(by_row, size, outputs, repeated)
    for at in range(size * outputs):
        values[at] -= repeated[at]


def _softmax_derivatives(
    block: int, length: int, size: int, outputs: int, sharpness: float, score_scale: float
) -> None:
    # Loops over the whole tile vectorise however few the classes are, and loops within a row do not.
    planes = carray(block, (PLANES, length))
    values, classes, losses = planes[VALUES], planes[SIGNS], planes[TERMS]
    others, inverse, behind = planes[TERMS + 1], planes[TERMS + 2], planes[SPARE]
    _less_own_class(values, classes, size, outputs, planes)
    high, count = np.int32(0), np.uint64(outputs)
    for at in range(size * outputs):
        high |= np.int32(values[at] > f32(_HIGH))
    for i in range(size):
        behind[i] = 0
    for i in range(np.uint64(size if high else 0)):
        for at in range(i * count, i * count + count):
            behind[i] = where(values[at] > behind[i], values[at], behind[i])
        for at in range(i * count, i * count + count):
            values[at] -= behind[i]
    for at in range(size * outputs):
        values[at] = exp(values[at])
    for i in range(size):
        values[np.uint64(i * outputs + int(classes[i]))] = 0
    row_sums(values, size, outputs, others)
    for i in range(size):
        whole = others[i] + exp(-behind[i])
        inverse[i] = f32(1) / whole
        behind[i] += where((behind[i] == 0) & (others[i] < 1), log1p(others[i]), log(whole))
    spread(inverse, size, outputs, losses)
    for at in range(size * outputs):
        values[at] *= losses[at]
        losses[at] = 0
    for i in range(size):
        losses[np.uint64(i * outputs)] = behind[i]
        # The true class's derivative is minus the others' sum, as `p - 1` loses digits.
        values[np.uint64(i * outputs + int(classes[i]))] = -others[i] * inverse[i]


def _hessian(block: int, length: int, size: int, outputs: int, sharpness: float, score_scale: float) -> None:
    planes = carray(block, (PLANES, length))
    values, derivatives = planes[VALUES], planes[GIVEN]
    for i in range(size * outputs):
        values[i] *= curvature(abs(derivatives[i]), sharpness)


def _softmax_hessian(
    block: int, length: int, size: int, outputs: int, sharpness: float, score_scale: float
) -> None:
    planes = carray(block, (PLANES, length))
    values, classes, derivatives = planes[VALUES], planes[SIGNS], planes[GIVEN]
    means, spare = planes[TERMS], planes[SPARE]
    _less_own_class(values, classes, size, outputs, planes)
    for at in range(size * outputs):
        spare[at] = derivatives[at] * values[at]
    row_sums(spare, size, outputs, means)
    spread(means, size, outputs, spare)
    for at in range(size * outputs):
        values[at] = derivatives[at] * (values[at] - spare[at])
    for i in range(size):
        add_to(values, i * outputs + int(classes[i]), -means[i])


@cache
def _stage(source: Callable[..., None], loss: Loss) -> CFunc:
    formulas = {name: compiled(getattr(loss, name)) for name in ("value", "dual", "curvature")}
    bound = rebound(source, loss.name, NONSMOOTH=loss.nonsmooth, **formulas)
    # `carray` needs reference counting switched on, though its arrays are never counted.
    return callback(_SIGNATURE, bound, _nrt=True)


def derivatives_stage(loss: Loss) -> int:
    """The stage from scores to derivatives and terms. `GIVEN` holds the smoothing's multipliers."""
    return int(_stage(_softmax_derivatives if loss.coupled else _derivatives, loss).address)


def hessian_stage(loss: Loss, diagonal: bool = False) -> int:
    """The stage that multiplies by each row's Hessian, or by its diagonal. `GIVEN` holds the derivatives."""
    return int(_stage(_softmax_hessian if loss.coupled and not diagonal else _hessian, loss).address)


@instruction(lambda _, block, *__: types.void(types.int64, block, *_SIGNATURE.args[1:]))
def run_stage(
    builder: IRBuilder,
    address: Value,
    block: Value,
    length: Value,
    size: Value,
    outputs: Value,
    sharpness: Value,
    score_scale: Value,
) -> None:
    passed = [block, length, size, outputs, sharpness, score_scale]
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in passed])
    builder.call(builder.inttoptr(address, kind.as_pointer()), passed)
