"""What every kind of column does."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import cache
from itertools import accumulate
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from torchlin.data.roles import Role
from torchlin.data.strided import Values
from torchlin.data.table import Table
from torchlin.encoding.expressions import Expressions, Inexpressible
from torchlin.encoding.features import Field, NumericFeature, Scaling
from torchlin.encoding.sample import Sample, Totals
from torchlin.encoding.transition import Transition
from torchlin.errors import InputError
from torchlin.strings.buffers import TEXT

MAX_BUCKETS = 2**27


class Column(ABC):
    """A recipe for turning input columns into features. Fitting returns a fitted copy.

    A kind of column keeps each argument of its constructor in an attribute of that name, learns in `_learn`,
    and saves what it has learned in `_state` and `_load`. For each sort of feature that it gives, it defines:

    - numeric features: `scalings` and `numeric_features`;
    - fields, in each of which a row has one level: `field_sizes`, `fields` and `level_names`;
    - or else a bag of any number of levels with values: `is_bag`, `n_categories`, `bag` and `level_names`.

    The rest has defaults. `extended` and `decayed` let it follow `partial_fit`, and `expressions` exports it.
    """

    kinds: ClassVar[dict[str, type["Column"]]] = {}
    role: ClassVar[Role] = Role.CATEGORICAL
    #: Whether it reads CUDA tensors where they lie.
    works_on_gpu: ClassVar[bool] = True
    #: Whether it learns only from its input's moments, which one pass finds for all such columns and ranks.
    learns_from_moments: ClassVar[bool] = False
    #: Whether it adds up what the ranks have counted, and so needs only its own rank's rows.
    sums_over_ranks: ClassVar[bool] = False
    is_bag = False
    #: Whether its first feature is its input, shifted and scaled.
    is_linear = False
    #: Whether no training row was blank. A blank then scores as the column's average row.
    blanks_unseen = False
    #: Whether further rows never change its levels. There may then be too many to list.
    has_fixed_levels = False
    #: The least and the greatest weight that its first numeric feature may have, toward the positive class.
    bounds: tuple[float, float] | None = None
    #: The direction in which the weights of its `ordered_levels` must run.
    monotone: str | None = None
    #: If each of its levels stands for several, how many: that multiplies its penalty.
    multiplicities: np.ndarray | None = None
    #: For a bag whose values are no counts: the weight of the training rows that hold each level.
    row_totals: np.ndarray | None = None

    def __init_subclass__(cls) -> None:
        Column.kinds.setdefault(cls.__name__, cls)

    def __init__(self, name: str | int, penalty: float = 1.0) -> None:
        self.name = str(name)
        if (
            isinstance(penalty, bool)
            or not isinstance(penalty, (float, Real))
            or not 0 <= float(penalty) < math.inf
        ):
            raise self._invalid("penalty", "a finite number of 0 or more", penalty)
        self.penalty: float = float(penalty)

    def _invalid(self, option: str, wanted: str, value: object) -> InputError:
        return InputError(f"{option} of {self.name!r} must be {wanted}, not {value!r}.")

    def _whole(self, option: str, value: object, least: int, most: int) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
            raise self._invalid(option, f"a whole number from {least} to {most:,}", value)
        return int(value)

    def _ascending(
        self, option: str, value: Iterable[float], least: int, most: int, hint: str
    ) -> list[float]:
        try:
            numbers = np.array(list(value), np.float64)
        except (TypeError, ValueError):
            numbers = np.empty(0)
        usable = numbers.ndim == 1 and least <= len(numbers) <= most and np.isfinite(numbers).all()
        if isinstance(value, str) or not (usable and (np.diff(numbers) > 0).all()):
            raise InputError(
                f"{option} of {self.name!r} must be a list of {least} to {most:,} finite numbers, each "
                f"above the last. {hint}"
            )
        return numbers.tolist()

    def _flag(self, option: str, value: object) -> bool:
        if not isinstance(value, (bool, np.bool_)):
            raise self._invalid(option, "True or False", value)
        return bool(value)

    def __repr__(self) -> str:
        defaults, ((_, first), *others) = arguments_of(type(self)), self.options().items()
        given = [f"{name}={value!r}" for name, value in others if value != defaults[name].default]
        return f"{type(self).__name__}({', '.join([repr(first), *given])})"

    def options(self) -> dict[str, Any]:
        """The arguments that it was made with."""
        return {name: getattr(self, name) for name in arguments_of(type(self))}

    def with_options(self, **changes: Any) -> Self:
        """An unfitted column of the same kind, with these arguments replaced."""
        return type(self)(**self.options() | changes)

    @property
    def penalty_factor(self) -> float:
        """What the penalty on each of its weights is multiplied by."""
        return self.penalty

    @property
    def is_constrained(self) -> bool:
        return bool(self.bounds or self.monotone)

    def inputs(self) -> list[tuple[str, Role]]:
        """The input columns that it reads, and how."""
        return [(self.name, self.role)]

    def paired_inputs(self) -> list[list[str]]:
        """Inputs whose cells mean something only together, as a list and its weights do."""
        return []

    # Fitting

    def fit(self, sample: Sample) -> Self:
        fitted = self.with_options()
        fitted._learn(sample)
        return fitted

    @abstractmethod
    def _learn(self, sample: Sample) -> None:
        """Set the fitted attributes. Copies share their values, so never change one in place."""

    def extended(self, sample: Sample, totals: np.ndarray) -> tuple[Self, Transition]:
        """A copy that has learned from these further rows too, and the map from old features to new.

        Args:
            totals: the weight of each level so far, or nothing if that is not known.
        """
        return self.noting_blanks(sample), Transition.identity(len(self.scalings()), self.n_categories)

    def decayed(self, decay: float) -> Self:
        """A copy with the same features, to which its rows so far count for this share of their weight."""
        return self

    def noting_blanks(self, sample: Sample) -> Self:
        """A copy with the same features. If these rows have blanks, it scores blanks as they are trained."""
        fitted = copy(self)
        fitted.blanks_unseen = self.blanks_unseen and not self.blank_rows(sample.table).any()
        return fitted

    def level_totals(self, sample: Sample) -> Totals:
        """The weight of the rows that have each level. In a bag, each counts by its value."""
        if self.is_bag:
            weights, bag = sample.host_weights(), self.bag(sample.table)
            if self.n_categories > bag.nnz:  # Few entries must not pay for many levels.
                return Totals(bag.indices, bag.data * weights.repeat(np.diff(bag.indptr)))
            return Totals(np.arange(self.n_categories), weights @ bag)
        starts = accumulate(self.field_sizes, initial=0)
        parts = [
            Totals(start + lookup[lookup >= 0], sample.totals(indices, len(lookup) - 1)[lookup >= 0])
            for (indices, lookup), start in zip(self.fields(sample.table), starts, strict=False)
        ]
        return Totals(*map(np.concatenate, zip(*parts, strict=True)))

    # Its features, once it is fitted

    def scalings(self) -> list[Scaling]:
        """One for each numeric feature."""
        return []

    def numeric_features(self, table: Table) -> list[NumericFeature]:
        return []

    @property
    def field_sizes(self) -> list[int]:
        """How many levels each field has. The fields' levels follow one another."""
        return []

    def fields(self, table: Table) -> list[Field]:
        """Each counts its levels from 0."""
        return []

    @property
    def n_categories(self) -> int:
        """How many levels it has in all: its rows of the embedding table."""
        return sum(self.field_sizes)

    @property
    def ordered_levels(self) -> range:
        """Those that have an order, from the lowest."""
        return range(0)

    def bag(self, table: Table) -> sparse.csr_array:
        """If `is_bag`: (rows, n_categories), the value of each level in each row."""
        raise NotImplementedError

    def level_names(self) -> pa.Array:
        return pa.array([], TEXT)

    @property
    def missing_name(self) -> str:
        return f"{self.name} is missing"

    @property
    def reference_level(self) -> int | None:
        """For a column of one field, the level to set the others against. None leaves it to the commonest."""
        return None

    @property
    def knows_every_level(self) -> bool:
        """Whether every training row is sure to get a level in each field."""
        return True

    def blank_rows(self, table: Table) -> Values:
        """If `blanks_unseen`: whether each row is blank. These rows have an index of -1 in every field."""
        return self.fields(table)[0].indices < 0

    def unseen_share(self, table: Table) -> float | None:
        """The share of rows with a level that adds nothing for being unknown; None if that cannot happen."""
        return None

    def expressions(self) -> Expressions:
        """For the exports, and to score a single record quickly."""
        raise Inexpressible("this kind of column")

    # As a part of a cross

    @property
    def crossed_sizes(self) -> list[int]:
        """The size of its bag, or of those of its first fields that a cross takes."""
        return [self.n_categories] if self.is_bag else self.field_sizes

    def restricted_to(self, levels: np.ndarray) -> tuple[Self, Transition | None]:
        """The same column, which need not keep the names of any other levels. None means no change."""
        return self, None

    # Saving

    def state(self) -> dict[str, object]:
        """What `restore` needs, as JSON values and 1-D arrays."""
        options = {name: _converted(value, Column, Column.state) for name, value in self.options().items()}
        return {"kind": type(self).__name__, **options, "blanks_unseen": self.blanks_unseen} | self._state()

    def _state(self) -> dict[str, object]:
        return {}

    def _load(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        """The inverse of `_state`."""

    @staticmethod
    def restore(state: Mapping[str, Any]) -> "Column":
        """An argument that the state lacks has its default, so new ones do not outdate saved models."""
        kind = Column.kinds[state["kind"]]
        given = [name for name in arguments_of(kind) if name in state]
        column = kind(**{name: _converted(state[name], dict, Column.restore) for name in given})
        column.blanks_unseen = state.get("blanks_unseen", False)
        column._load(state)
        return column


class SingleField(Column):
    """A column that gives each row one level."""

    blanks_unseen = True

    @abstractmethod
    def field(self, table: Table) -> Field: ...

    def fields(self, table: Table) -> list[Field]:
        return [self.field(table)]

    def unseen_share(self, table: Table) -> float:
        return self.field(table).unknown_rows() / table.rows


def _converted(option: object, kind: type, convert: Callable) -> Any:
    """An option may be a column, or a list with columns in it. Those are saved and restored in turn."""
    if isinstance(option, list):
        return [_converted(item, kind, convert) for item in option]
    return convert(option) if isinstance(option, kind) else option


@cache
def arguments_of(kind: type[Column]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(kind).parameters


def roles_of(columns: Iterable[Column]) -> dict[str, Role]:
    """How to read each input of these columns, so that all that use it can."""
    roles: dict[str, Role] = {}
    for name, role in (pair for column in columns for pair in column.inputs()):
        both = {role, roles.get(name, role)}
        # Levels can be made from numbers, and anything from text.
        mixed = Role.NUMERIC if both == {Role.NUMERIC, Role.CATEGORICAL} else Role.CATEGORICAL
        roles[name] = role if len(both) == 1 else mixed
    return roles


def declared_inputs(columns: object) -> dict[str, Role | None]:
    """The same for an estimator's `columns`, with None for a mere name. The encoder refuses a wrong list."""
    given = columns if isinstance(columns, list | tuple) else ()
    names: dict[str, Role | None] = {str(name): None for name in given if isinstance(name, str | int)}
    return names | roles_of(column for column in given if isinstance(column, Column))
