"""From `--grid` and `--subset` to the candidates of a search."""

import math

import numpy as np
from scipy.stats import loguniform

from torchlin.cli.columns import subset
from torchlin.cli.estimator import WHOLE_NUMBERS, parse_value
from torchlin.cli.flags import TuneFlags
from torchlin.cli.folds import CrossValidation
from torchlin.cli.lists import split_list
from torchlin.columns import Encoder
from torchlin.errors import InputError
from torchlin.estimators.base import Classifier
from torchlin.kernels.rbf.geometry import scale_gamma

_NOT_SEARCHED = ("columns", "log_dir", "positive", "verbose")
_GAMMA_ROWS = 50_000


def grid_of(flags: TuneFlags, estimator: Classifier, cv: CrossValidation) -> dict[str, object]:
    grid: dict[str, object] = {}
    for name, values in (_parsed(item, estimator, flags.strategy == "random") for item in flags.grid or ()):
        if isinstance(earlier := grid.get(name), list) and isinstance(values, list):
            values = list(dict.fromkeys([*earlier, *values]))
        elif name in grid:
            raise InputError(f"A random search draws {name} from one range, but --grid names it twice.")
        grid[name] = values
    if not grid:
        fixed = {"C": (flags.C, flags.alpha) != (None, None), "gamma": flags.gamma is not None}
        grid = {name: values for name, values in _default_grid(flags, cv).items() if not fixed[name]}
    if "C" in grid and (flags.alpha is not None or "alpha" in grid):
        raise InputError("alpha replaces C, so a search over C would change nothing. Search one of them.")
    if flags.subset:
        columns = cv.loaded.columns or []
        grid["columns"] = [
            columns,
            *(subset(split_list([names]), columns, "--subset") for names in flags.subset),
        ]
    if not grid:
        raise InputError("Flags fix every hyperparameter of the default grid. Say what to try with --grid.")
    return grid


def _parsed(item: str, estimator: Classifier, continuous: bool) -> tuple[str, object]:
    name, _, text = item.partition("=")
    name = name.strip().lstrip("-").replace("-", "_")
    name = "random_state" if name == "seed" else name
    known = [parameter for parameter in estimator.get_params() if parameter not in _NOT_SEARCHED]
    if name not in known or not text.strip():
        raise InputError(
            f"--grid takes NAME=A,B,... or NAME=LOW..HIGH, not {item!r}. The names are {', '.join(known)}."
        )
    if ".." not in text:
        return name, list(dict.fromkeys(parse_value(name, item) for item in split_list([text])))
    try:
        low, high = map(float, text.split(".."))
    except ValueError:
        low = high = math.nan
    if not 0 < low < high < math.inf:
        raise InputError(
            f"A range in --grid runs from a number above 0 to a larger one, as in C=0.01..100; not {text!r}."
        )
    if continuous and name not in WHOLE_NUMBERS:
        return name, loguniform(low, high)
    values = np.geomspace(low, high, max(3, round(2 * math.log10(high / low)) + 1))
    return name, list(
        dict.fromkeys(round(value) if name in WHOLE_NUMBERS else _rounded(value) for value in values)
    )


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _default_grid(flags: TuneFlags, cv: CrossValidation) -> dict[str, list[float]]:
    """An SVM's loss is steeper than the logistic, so its best `C` is about a tenth."""
    if flags.model != "rbf-svm":
        lowest = -3 if flags.model == "logreg" else -4
        return {"C": list(map(_rounded, np.logspace(lowest, lowest + 5, 11)))}
    train = cv.folds[0].train
    table = cv.rows.dataset.table.take(train[:: max(1, len(train) // _GAMMA_ROWS)])
    scale = None if flags.scale == "none" else str(flags.scale or "standard")
    encoder = Encoder(cv.loaded.columns, scale).fit(table)
    gamma = scale_gamma(encoder.encode(table), encoder.levels)
    gammas = [_rounded(gamma * factor) for factor in (1 / 16, 1 / 4, 1, 4)]
    return {"C": [0.1, 1.0, 10.0, 100.0], "gamma": gammas}
