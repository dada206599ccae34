"""One adapter for each rival library, and the ways in which each is entered.

The likeliest winners come first, because the fastest so far sets the time limit for the rest.
"""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.contestant import ITERATIONS, TOLERANCES, Contestant, Task


def _logistic(task: Task) -> bool:
    return task.loss == "logistic"


def _smooth(task: Task) -> bool:
    return _logistic(task) and not task.l1_ratio


def _svm(task: Task) -> bool:
    return task.loss != "logistic"


def _binary(task: Task) -> bool:
    return task.classes == 2


def _short(task: Task) -> bool:
    return task.rows < 100_000


def _binary_l2(task: Task) -> bool:
    return _binary(task) and not task.l1_ratio


def _dual(task: Task) -> bool:
    return (_binary(task) or _svm(task)) and not task.l1_ratio


def _primal(task: Task) -> bool:
    return (_binary(task) or _svm(task)) and task.loss != "hinge"


def _with_intercepts(peer: Contestant) -> Iterator[Contestant]:
    """Some solvers penalise the intercept: less as its column grows, which also slows them."""
    yield peer
    before = peer.name
    for size in (3, 10, 100):
        options = peer.options | {"intercept_scaling": size}
        yield replace(
            peer, name=(name := f"{peer.name}, intercept {size}"), options=options, instead_of=before
        )
        before = name


def _binary_logistic(task: Task) -> bool:
    return _binary(task) and _logistic(task)


def _narrow_logistic(task: Task) -> bool:
    """Whether the Hessian fits in memory, too."""
    return task.narrow and task.width * task.classes <= 2000 and _smooth(task)


def _narrow_binary_logistic(task: Task) -> bool:
    return _binary_logistic(task) and task.narrow


_SKLEARN = "peers.scikit_learn"
_NEWTON = "scikit-learn newton-cholesky"
_MANY = ITERATIONS[6:]

#: What each adapter imports.
LIBRARIES = {
    _SKLEARN: "sklearn",
    "peers.glum_irls": "glum",
    "peers.multicore_liblinear": "liblinear",
    "peers.plain_lightning": "lightning",
    "peers.snap_ml": "snapml",
}

PEERS = [
    Contestant(_NEWTON, _SKLEARN, ITERATIONS[1:14], _narrow_logistic, {"solver": "newton-cholesky"}),
    Contestant(
        f"{_NEWTON} float64",
        _SKLEARN,
        ITERATIONS[1:14],
        _narrow_logistic,
        {"solver": "newton-cholesky", "dtype": "float64"},
        _NEWTON,
    ),
    Contestant("scikit-learn lbfgs", _SKLEARN, _MANY, _smooth, {"solver": "lbfgs"}),
    Contestant("LIBLINEAR primal", "peers.multicore_liblinear", TOLERANCES[10:], _primal),
    *_with_intercepts(Contestant("Snap ML dual", "peers.snap_ml", ITERATIONS[2:], _binary_l2)),
    *_with_intercepts(
        Contestant("LIBLINEAR dual", "peers.multicore_liblinear", TOLERANCES[4:], _dual, {"dual": True})
    ),
    *_with_intercepts(
        Contestant("scikit-learn LinearSVC", _SKLEARN, TOLERANCES[4:], _svm, {"solver": "liblinear"})
    ),
    Contestant("glum", "peers.glum_irls", ITERATIONS[1:14], _narrow_binary_logistic),
    Contestant(
        "scikit-learn lbfgs float64",
        _SKLEARN,
        _MANY,
        _smooth,
        {"solver": "lbfgs", "dtype": "float64"},
        "scikit-learn lbfgs",
    ),
    Contestant("scikit-learn newton-cg", _SKLEARN, ITERATIONS[2:], _smooth, {"solver": "newton-cg"}),
    Contestant("scikit-learn saga", _SKLEARN, ITERATIONS, _logistic, {"solver": "saga"}),
    *_with_intercepts(
        Contestant(
            "Snap ML primal",
            "peers.snap_ml",
            ITERATIONS[2:],
            lambda task: _binary_logistic(task) and task.l1_ratio > 0,
            {"dual": False},
        )
    ),
    Contestant(
        "scikit-learn SGD",
        _SKLEARN,
        ITERATIONS,
        lambda task: _binary_l2(task) and task.rows > 1_000_000,
        {"solver": "sgd"},
    ),
    Contestant(
        "scikit-learn liblinear",
        _SKLEARN,
        TOLERANCES[10:],
        lambda task: _binary_logistic(task) and _short(task),
        {"solver": "liblinear"},
    ),
    Contestant(
        "Snap ML dual, one thread",
        "peers.snap_ml",
        ITERATIONS[2:],
        lambda task: _binary_l2(task) and _short(task),
        {"threads": 1},
    ),
    Contestant(
        "plain Lightning",
        "peers.plain_lightning",
        ITERATIONS,
        lambda task: _binary(task) and task.loss == "hinge" and task.narrow and not _short(task),
    ),
]
