"""An estimator's parameters, checked once before any work is done."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from torchlin.columns import Column
from torchlin.columns.bucketized import MAX_BINS
from torchlin.columns.numeric import SCALES
from torchlin.data.dataset import Dataset
from torchlin.data.labels import choose_positive
from torchlin.data.schema import Label
from torchlin.errors import InputError
from torchlin.kernels import BACKENDS
from torchlin.model.fitted import Model
from torchlin.model.threshold import Decision
from torchlin.nn.feature_maps import FEATURE_MAPS, MAX_COMPONENTS
from torchlin.nn.support_vectors import SUPPORT_VECTORS
from torchlin.runtime import memmap
from torchlin.runtime.distributed import current_group
from torchlin.solvers import SOLVERS, Settings

if TYPE_CHECKING:
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger

#: What Lightning's `Trainer` takes as `callbacks` and as `logger`.
type Callbacks = Callback | Iterable[Callback] | None
type Loggers = Logger | Iterable[Logger] | bool | None

#: What `n_components="auto"` gives: this many, and twice as many from so many rows on.
AUTO_COMPONENTS, _MANY_ROWS = 2048, 50_000


def most_components(n_rows: int) -> int:
    return AUTO_COMPONENTS * (2 if n_rows >= _MANY_ROWS else 1)


class Rule(NamedTuple):
    """The values that a parameter may take."""

    accepts: Callable[[Any], bool]
    wording: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(lambda x: other.accepts(x) or self.accepts(x), f"{self.wording}, or {other.wording}")


def _instance(kind: Any, wording: str) -> Rule:
    return Rule(lambda x: isinstance(x, kind), wording)


def _number(test: Callable[[Any], bool], wording: str, kind: type = Real) -> Rule:
    return Rule(lambda x: isinstance(x, kind) and not isinstance(x, bool) and test(x), wording)


def _whole(least: int, most: int) -> Rule:
    return _number(lambda x: least <= x <= most, f"a whole number from {least} to {most:,}", Integral)


def _one_of(*choices: str | None) -> Rule:
    return Rule(lambda x: isinstance(x, str | None) and x in choices, f"one of {list(choices)}")


_NONE = _instance(type(None), "None")
_FLAG = _instance(bool | np.bool_, "True or False")
_PATH = _instance(str | PathLike, "a path")
_COUNT = _number(lambda x: x >= 1, "a whole number of 1 or more", Integral)
_POSITIVE = _number(lambda x: x > 0, "a number above 0")
_SIZE = _number(lambda x: 0 <= x < math.inf, "a finite number of 0 or more")
FINITE_POSITIVE = _number(lambda x: 0 < x < math.inf, "a finite number above 0")
_LIST = Rule(
    lambda x: isinstance(x, Sequence) and not isinstance(x, str),
    "a list such as [Numeric('age'), Categorical('sex')]",
)
_BALANCED = Rule(lambda x: isinstance(x, str) and x == "balanced", "'balanced'")
_AUTO = Rule(lambda x: isinstance(x, str) and x == "auto", "'auto'")
_SEED = _whole(0, 2**32 - 1) | _instance(np.random.RandomState, "a RandomState")
_BYTES = Rule(lambda x: memmap.memory_limit(x) >= 0, "a size")


@dataclass(frozen=True, kw_only=True)
class KernelSettings:
    """The parameters that only `RBFSVM` has."""

    gamma: Annotated[float | str, FINITE_POSITIVE | _one_of("scale", "auto")]
    n_components: Annotated[int | str, _whole(1, MAX_COMPONENTS) | _one_of("auto")]
    feature_map: Annotated[str, _one_of("auto", *SUPPORT_VECTORS, *FEATURE_MAPS)]
    cache_size: Annotated[float, _number(lambda x: x >= 0, "a number of 0 or more")]

    def component_count(self, n_rows: int) -> int:
        return most_components(n_rows) if self.n_components == "auto" else int(self.n_components)

    def resolved(self, kind: str, n_components: int) -> "KernelSettings":
        """These settings with what "auto" has chosen, for fits that must be of the same kind."""
        if self.feature_map != "auto" or self.n_components != "auto":
            return self
        return replace(
            self, feature_map=kind, n_components="auto" if kind in SUPPORT_VECTORS else n_components
        )


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """All that one fit is told besides its rows. See `Classifier` for the parameters."""

    loss: Annotated[str, _one_of("hinge", "squared_hinge")] = "logistic"
    probability: Annotated[bool, _FLAG] = False
    #: For "auto" it is 1 until it is chosen.
    C: Annotated[float, _POSITIVE | _AUTO]
    alpha: Annotated[float | None, _SIZE | _NONE]
    l1_ratio: Annotated[float, _number(lambda x: 0 <= x <= 1, "a number from 0 to 1")]
    columns: Annotated[Sequence[Column | str | int] | None, _LIST | _NONE]
    scale: Annotated[str | None, _one_of(*SCALES)]
    bins: Annotated[int | str | None, _whole(2, MAX_BINS) | _one_of("auto") | _NONE]
    crosses: Annotated[int | str | None, _COUNT | _one_of("auto", "pairs") | _NONE] = None
    class_weight: Annotated[
        Mapping[Label, float] | str | None, _BALANCED | _instance(Mapping, "a dict by label") | _NONE
    ]
    positive: Annotated[Label | None, _instance(str | Real | np.bool_, "a label") | _NONE] = None
    solver: Annotated[str, _one_of(*SOLVERS)]
    tol: Annotated[float | None, _SIZE | _NONE]
    max_epochs: Annotated[int | None, _COUNT | _NONE]
    batch_size: Annotated[int | None, _COUNT | _NONE]
    learning_rate: Annotated[float | None, FINITE_POSITIVE | _NONE]
    clip_norm: Annotated[float | None, _POSITIVE | _NONE]
    project: Annotated[bool, _FLAG]
    shuffle: Annotated[bool, _FLAG]
    early_stopping: Annotated[bool, _FLAG]
    validation_fraction: Annotated[float, _number(lambda x: 0 < x < 1, "a number between 0 and 1")]
    patience: Annotated[int, _COUNT]
    device: str
    backend: Annotated[str, _one_of("auto", None, *BACKENDS)]
    memory_limit: Annotated[float | str | None, _BYTES | _NONE]
    cache_dir: Annotated[str | PathLike[str] | None, _PATH | _NONE]
    random_state: Annotated[int | np.random.RandomState | None, _SEED | _NONE]
    log_dir: Annotated[str | PathLike[str] | None, _PATH | _NONE]
    verbose: int
    #: The argument of `partial_fit`.
    decay: Annotated[float, _number(lambda x: 0 < x <= 1, "a number above 0 and at most 1")] = 1.0

    #: None for a linear model.
    kernel: KernelSettings | None
    #: `random_state`, or else a number drawn from it.
    seed: int
    #: Whether `C` is still to be chosen; and afterwards the model's `C_path_`.
    chooses_C: bool = False
    C_path: dict[str, list[float]] | None = None
    #: Whether this is `partial_fit`, and the run to continue.
    incremental: bool = False
    resume: Path | None = None
    #: The arguments of `fit`.
    callbacks: Callbacks = None
    logger: Loggers = None
    #: What the model will have that no step of the fit gives it. Checkpoints need them sooner.
    metadata: Mapping[str, object] = field(default_factory=dict)
    decision: Decision | None = None

    @property
    def is_unpenalised(self) -> bool:
        return math.isinf(self.C) if self.alpha is None else self.alpha == 0

    @property
    def setting_that_needs_features(self) -> str | None:
        """Any setting that a kernel SVM cannot follow in its dual."""
        needs = {
            "n_components": self.kernel and self.kernel.n_components != "auto",
            f"solver={self.solver!r}": self.solver != "auto",
            f"loss={self.loss!r}": self.loss not in ("hinge", "squared_hinge"),
            "l1_ratio": self.l1_ratio,
            "an infinite C or alpha=0": self.is_unpenalised,
        }
        return next((setting for setting, given in needs.items() if given), None)

    @property
    def cache_bytes(self) -> float:
        """For a kernel's values."""
        limit = math.inf if self.memory_limit is None else memmap.memory_limit(self.memory_limit)
        return min(self.kernel.cache_size * 2**20 if self.kernel else 0, limit)

    def for_rows(self, rows: Dataset) -> "FitSettings":
        """With `positive` as one of these rows' classes. If it was not given, it is their schema's."""
        if self.positive is None:
            return replace(self, positive=rows.schema.positive)
        classes = rows.classes.tolist()
        positive = choose_positive(classes, str(self.positive))
        return replace(self, positive=positive, decision=Decision(classes.index(positive)))

    def for_model(self, model: Model) -> "FitSettings":
        """With the `C` of this fitted model, in place of "auto"."""
        if not (self.chooses_C and model.C_):
            return self
        return replace(self, C=model.C_, chooses_C=False, C_path=model.C_path_)

    def for_rough_fit(self, tol: float) -> "FitSettings":
        """For a rough optimum, on the way to the fit itself."""
        return replace(self, solver="auto", tol=tol, max_epochs=None, batch_size=None, incremental=False)

    def parameters(self) -> dict[str, object]:
        """By the estimator's names."""
        given = {name: value for name, value in vars(self).items() if name not in _NOT_PARAMETERS}
        return given | (vars(self.kernel) if self.kernel else {})

    def for_solver(self, default_tol: float | None) -> Settings:
        return Settings(
            solver=self.solver,
            tol=default_tol if self.tol is None and self.solver == "auto" else self.tol,
            max_epochs=self.max_epochs and int(self.max_epochs),
            batch_size=self.batch_size and int(self.batch_size),
            learning_rate=self.learning_rate,
            clip_norm=float(self.clip_norm or math.inf),
            project=self.project,
            shuffle=self.shuffle,
            patience=int(self.patience),
            seed=self.seed,
        )


_NOT_PARAMETERS = (
    "kernel",
    "seed",
    "chooses_C",
    "C_path",
    "incremental",
    "resume",
    "callbacks",
    "logger",
    "metadata",
    "decision",
)


def _checked(kind: type, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the parameters that are fields of this dataclass, if each keeps the rule in its annotation."""
    given = [spec for spec in fields(kind) if spec.name in parameters and spec.name not in _NOT_PARAMETERS]
    for spec in given:
        for rule in getattr(spec.type, "__metadata__", ()):
            if not rule.accepts(value := parameters[spec.name]):
                raise InputError(f"{spec.name} must be {rule.wording}, not {value!r}.")
    return {spec.name: parameters[spec.name] for spec in given}


def checked_settings(
    parameters: Mapping[str, object], incremental: bool = False, resume: str | PathLike[str] | None = None
) -> FitSettings:
    """From the result of `get_params`, if every parameter is usable."""
    given = _checked(FitSettings, parameters)
    kernel = KernelSettings(**_checked(KernelSettings, parameters)) if "feature_map" in parameters else None
    state = given["random_state"]
    seed = state if isinstance(state, Integral) else check_random_state(state).randint(2**31)
    folder = None if resume is None else Path(resume)
    if folder is not None and current_group().rank == 0 and not folder.is_dir():
        raise InputError(f"{folder} is not the folder of a run, so it cannot be resumed.")
    if isinstance(given["C"], str):
        given |= {"C": 1.0, "chooses_C": given["alpha"] is None}
    settings = FitSettings(**given, kernel=kernel, seed=int(seed), incremental=incremental, resume=folder)
    solver = settings.solver
    if settings.learning_rate is not None and solver not in ("sgd", "adagrad"):
        raise InputError(
            f"solver={solver!r} sets its own steps. Drop learning_rate, or use solver='sgd' or 'adagrad'."
        )
    if settings.chooses_C and kernel:
        raise InputError(
            "RBFSVM has no C='auto', as the best C depends on gamma. Search both, with SearchCV or `tune`."
        )
    if settings.chooses_C and solver != "auto":
        raise InputError(
            f"C='auto' compares optima, which solver={solver!r} does not reach. Drop one of them."
        )
    if settings.project and solver != "pegasos":
        raise InputError("project=True needs solver='pegasos'.")
    if kernel and kernel.feature_map in SUPPORT_VECTORS and (setting := settings.setting_that_needs_features):
        raise InputError(
            f"feature_map={kernel.feature_map!r} cannot be used with {setting}. "
            "Drop one, or use feature_map='nystroem'."
        )
    if settings.crosses and settings.is_unpenalised:
        raise InputError("crosses needs a penalty: a finite C, or an alpha above 0.")
    if settings.crosses and kernel:
        raise InputError("RBFSVM takes no crosses, as its kernel already has every interaction.")
    if solver == "pegasos" and (settings.is_unpenalised or settings.l1_ratio == 1):
        raise InputError("solver='pegasos' needs an L2 penalty: a finite C, and l1_ratio below 1.")
    return settings
