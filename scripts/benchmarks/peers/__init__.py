"""One adapter for each rival library, and the ways in which each is entered.

The likeliest winners come first, because the fastest so far sets the time limit for the rest.
"""

from benchmarks.contestant import ITERATIONS, TOLERANCES, Contestant, Task


def _logistic(task: Task) -> bool:
    return task.loss == "logistic"


def _smooth(task: Task) -> bool:
    return _logistic(task) and not task.l1_ratio


def _svm(task: Task) -> bool:
    return task.loss != "logistic"


def _binary(task: Task) -> bool:
    return task.classes == 2


def _binary_l2(task: Task) -> bool:
    return _binary(task) and not task.l1_ratio


def _primal(task: Task) -> bool:
    return _binary(task) and task.loss != "hinge"


def _binary_logistic(task: Task) -> bool:
    return _binary(task) and _logistic(task)


def _narrow_logistic(task: Task) -> bool:
    """Whether the Hessian fits in memory, too."""
    return task.narrow and task.width * task.classes <= 2000 and _smooth(task)


def _narrow_binary_logistic(task: Task) -> bool:
    return _binary_logistic(task) and task.narrow


_SKLEARN = "peers.scikit_learn"
_MANY = ITERATIONS[6:]

PEERS = [
    *(
        Contestant(
            f"scikit-learn newton-cholesky {dtype}",
            _SKLEARN,
            ITERATIONS[1:14],
            _narrow_logistic,
            {"solver": "newton-cholesky", "dtype": dtype},
        )
        for dtype in ("float32", "float64")
    ),
    Contestant("glum", "peers.glum_irls", ITERATIONS[1:14], _narrow_binary_logistic),
    Contestant("Snap ML dual", "peers.snap_ml", ITERATIONS[2:], _binary_l2),
    Contestant("Snap ML dual, one thread", "peers.snap_ml", ITERATIONS[2:], _binary_l2, {"threads": 1}),
    Contestant("LIBLINEAR dual", "peers.multicore_liblinear", TOLERANCES, _binary_l2, {"dual": True}),
    Contestant("LIBLINEAR primal", "peers.multicore_liblinear", TOLERANCES[10:], _primal),
    Contestant("scikit-learn LinearSVC", _SKLEARN, TOLERANCES, _svm, {"solver": "liblinear"}),
    Contestant(
        "scikit-learn liblinear",
        _SKLEARN,
        TOLERANCES[10:],
        lambda task: _binary_logistic(task) and task.rows < 100_000,
        {"solver": "liblinear"},
    ),
    Contestant("scikit-learn lbfgs", _SKLEARN, _MANY, _smooth, {"solver": "lbfgs"}),
    Contestant("scikit-learn newton-cg", _SKLEARN, ITERATIONS[2:], _smooth, {"solver": "newton-cg"}),
    Contestant("scikit-learn saga", _SKLEARN, ITERATIONS, _logistic, {"solver": "saga"}),
    Contestant("scikit-learn SGD", _SKLEARN, ITERATIONS, _binary_l2, {"solver": "sgd"}),
    Contestant("Snap ML primal", "peers.snap_ml", ITERATIONS[2:], _binary_logistic, {"dual": False}),
    Contestant(
        "plain Lightning",
        "peers.plain_lightning",
        ITERATIONS,
        lambda task: task.rows > 100_000 and task.loss == "hinge",
    ),
]
