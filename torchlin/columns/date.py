"""Dates and times, as a trend and as places in the calendar."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import accumulate
from typing import Any, Self, cast
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.columns.base import Column
from torchlin.columns.numeric import Numeric
from torchlin.data.roles import Role
from torchlin.data.table import Table
from torchlin.encoding.calendar import calendar_part, local_time
from torchlin.encoding.expressions import Call, Expressions, Input, counting
from torchlin.encoding.features import Field, NumericFeature, Scaling
from torchlin.encoding.sample import Sample
from torchlin.encoding.transition import Moves, Transition
from torchlin.strings.buffers import TEXT
from torchlin.strings.dates import INSTANT

# Arrow's function for each part, the number that it starts from, and the names of its levels.
PARTS: dict[str, tuple[str, int, Sequence[object]]] = {
    "quarter": ("quarter", 1, range(1, 5)),
    "month": ("month", 1, range(1, 13)),
    "week": ("iso_week", 1, range(1, 54)),
    "day": ("day", 1, range(1, 32)),
    "weekday": ("day_of_week", 0, ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")),
    "hour": ("hour", 0, range(24)),
}
_USUAL_PARTS = ("month", "weekday", "hour")


def _in_days(instants: np.ndarray) -> np.ndarray:
    return np.asarray((instants - np.datetime64(0, "us")) / np.timedelta64(1, "D"))


class Date(Column):
    """A date or time: a number for the trend, and a weight for each month, weekday and so on.

    The input is a date or timestamp column, or text. A time with no zone is taken to be in UTC.

    Args:
        parts: some of "quarter", "month", "week", "day", "weekday" and "hour". By default those of month,
            weekday and hour that vary in training.
        trend: whether to give the days since 1970 as a number, which is scaled like any other. It stops
            at the first and last dates of training.
        timezone: the zone whose calendar gives the parts, such as "Europe/Oslo". By default UTC.
        day_first: the order in text such as 01/02/2024. By default the dates themselves must show it.
        format: for text in a rare spelling, as for `strptime`.
        penalty: a factor on the regularisation of the trend and the parts; 0 leaves them unpenalised.
    """

    role = Role.DATE
    works_on_gpu = False
    _parts: Sequence[str] = ()
    _trend: Numeric | None = None
    #: The days that the trend stops at. None if training had no date, or a file does not say.
    _range: tuple[float, float] | None = None
    _has_missing = False

    def __init__(
        self,
        name: str | int,
        parts: Sequence[str] | None = None,
        *,
        trend: bool = True,
        timezone: str | None = None,
        day_first: bool | None = None,
        format: str | None = None,
        penalty: float = 1.0,
    ) -> None:
        super().__init__(name, penalty)
        listed = [parts] if isinstance(parts, str) else parts
        self.parts = None if listed is None else list(dict.fromkeys(listed))
        self.trend = self._flag("trend", trend)
        self.day_first = self._day_first = None if day_first is None else self._flag("day_first", day_first)
        self.timezone, self.format = timezone, format
        if not set(self.parts or ()) <= set(PARTS) or (self.parts == [] and not trend):
            raise self._invalid("parts", f"some of {list(PARTS)}", parts)
        if not (format is None or (isinstance(format, str) and "%" in format)):
            raise self._invalid("format", "such as '%d/%m/%Y'", format)
        try:
            ZoneInfo(timezone or "UTC")
        except (KeyError, ValueError, TypeError, OSError):
            raise self._invalid("timezone", "such as 'Europe/Oslo'", timezone) from None

    def inputs(self) -> list[tuple[str, Role]]:
        spelled_out = self.format is not None or self._day_first is not None
        return [(self.name, Role.CATEGORICAL if spelled_out else Role.DATE)]

    def _instants(self, table: Table) -> tuple[np.ndarray, bool | None]:
        """Each row's time in UTC, and the order of day and month if text has shown it."""
        return table.dates(self.name, self._day_first, self.format)[:2]

    def _days(self, instants: np.ndarray) -> Table:
        days = _in_days(instants)
        return Table(pa.table({self.name: days.clip(*self._range, out=days) if self._range else days}))

    def _part(self, instants: np.ndarray, part: str) -> np.ndarray:
        """Each row's level of the part, or -1."""
        function, first, _ = PARTS[part]
        times = pa.array(instants).cast(pa.timestamp("us", self.timezone))
        return pc.call_function(function, [times]).fill_null(first - 1).to_numpy().astype(np.int8) - first

    @property
    def _ends(self) -> np.ndarray:
        """`_range` as instants."""
        return np.round(np.array(self._range or ()) * 86_400e6).astype(np.int64).view(INSTANT)

    def _learn_calendar(self, sample: Sample) -> Sample:
        """Add these rows to any earlier ones, for all but the trend. Returns their days, for that."""
        instants, self._day_first = self._instants(sample.table)
        present, had_parts = instants[~np.isnat(instants)], bool(self._parts)
        self._has_missing |= len(present) < len(instants)
        # With no range there was no date so far, unless the model is from a file that does not say.
        range_known = self._range or (self._trend and self._trend.moments) or not (self._trend or had_parts)
        if range_known and len(dates := np.append(self._ends, present)):
            self._range = float(_in_days(dates.min())), float(_in_days(dates.max()))
            if self.parts is None:
                self._parts = [p for p in _USUAL_PARTS if p in self._parts or np.ptp(self._part(dates, p))]
        self._parts = self.parts or self._parts
        no_blanks = not self._has_missing and (self.blanks_unseen or not had_parts)
        self.blanks_unseen = bool(self._parts) and no_blanks
        return sample.derived(self._days(instants))

    def _learn(self, sample: Sample) -> None:
        days = self._learn_calendar(sample)
        self._trend = Numeric(self.name).fit(days) if self.trend else None

    def extended(self, sample: Sample, totals: np.ndarray) -> tuple[Self, Transition]:
        fitted = copy(self)
        days = fitted._learn_calendar(sample)
        transition = Transition.of_levels(fitted.n_categories, self.n_categories, *self._moves_to(fitted))
        if self._trend:
            fitted._trend, trend = self._trend.extended(days, np.empty(0))
            transition = transition._replace(numeric=trend.numeric)
        return fitted, transition

    def decayed(self, decay: float) -> Self:
        fitted = copy(self)
        fitted._trend = self._trend and self._trend.decayed(decay)
        return fitted

    def _moves_to(self, fitted: Self) -> Iterator[Moves]:
        """A part that has only now come to vary had one level in all the earlier dates, and so at `_ends`."""
        moments = self._trend and self._trend.moments
        missing = moments.absent / (moments.absent + moments.weight) if moments else float(not self._range)
        starts = dict(zip(self._parts, accumulate(self.field_sizes, initial=0), strict=False))
        for part, start in zip(fitted._parts, accumulate(fitted.field_sizes, initial=0), strict=False):
            count = len(PARTS[part][2])
            if part in starts:
                levels = np.arange(count + self._has_missing)
                yield Moves(start + levels, starts[part] + levels)
                continue
            level = start + int(self._part(self._ends, part)[0]) if self._range else start
            if self._parts and self._has_missing:  # The first field tells which rows were blank.
                blank = self.field_sizes[0] - 1
                yield from (Moves(level, np.arange(blank)), Moves(start + count, blank))
            else:
                yield Moves(level, self.n_categories, 1 - missing)
                if missing:
                    yield Moves(start + count, self.n_categories, missing)

    def scalings(self) -> list[Scaling]:
        return self._trend.scalings() if self._trend else []

    def numeric_features(self, table: Table) -> list[NumericFeature]:
        return self._trend.numeric_features(self._days(self._instants(table)[0])) if self._trend else []

    @property
    def field_sizes(self) -> list[int]:
        return [len(PARTS[part][2]) + self._has_missing for part in self._parts]

    def _levels(self) -> list[tuple[str, int, int]]:
        """Each part, how many levels its dates have, and the level of a missing one."""
        counts = {part: len(PARTS[part][2]) for part in self._parts}
        return [(part, count, count if self._has_missing else -1) for part, count in counts.items()]

    def calendar_parts(self) -> list[Self]:
        """An unfitted column for each of its fields."""
        return [
            self.with_options(parts=[part], trend=False, day_first=self._day_first) for part in self._parts
        ]

    def fields(self, table: Table) -> list[Field]:
        instants = self._instants(table)[0]
        return [Field.of(self._part(instants, p), np.arange(n), missing) for p, n, missing in self._levels()]

    def level_names(self) -> pa.Array:
        names = []
        for part in self._parts:
            names += [f"{self.name}.{part}={level}" for level in PARTS[part][2]]
            names += [f"{self.name}.{part} is missing"] * self._has_missing
        return pa.array(names, TEXT)

    def expressions(self) -> Expressions:
        seconds = Input(self.name, "seconds", day_first=self._day_first, format=self.format)
        local = local_time(seconds, self.timezone)
        levels = [counting(calendar_part(local, p), n, missing) for p, n, missing in self._levels()]
        days = Call("clip", (seconds / 86400, *self._range)) if self._range else seconds / 86400
        return Expressions(self._trend.expressions_of(days) if self._trend else [], levels, seconds)

    def _state(self) -> dict[str, object]:
        return {
            "fitted_parts": list(self._parts),
            "fitted_trend": self._trend and self._trend.state(),
            "fitted_range": self._range,
            "fitted_day_first": self._day_first,
            "has_missing": self._has_missing,
        }

    def _load(self, state: Mapping[str, Any]) -> None:
        self._parts, self._day_first = state["fitted_parts"], state["fitted_day_first"]
        self._trend = cast(Numeric, Column.restore(state["fitted_trend"])) if state["fitted_trend"] else None
        self._has_missing, ends = state["has_missing"], state.get("fitted_range")
        self._range = (ends[0], ends[1]) if ends else None
