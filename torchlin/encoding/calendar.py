"""The calendar and time zones, as expressions."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchlin.encoding.expressions import Call, Expression, Ranges

_DAY = 86_400
# Dates and weekdays repeat after 400 years, and so do the rules for daylight saving time.
_CYCLE_DAYS = 146_097
# No zone changed before 1840, and none has a change set for after 2100 but by its rule.
_FIRST_CHANGE, _LAST_CHANGE = (int(np.datetime64(year, "s").astype(np.int64)) for year in ("1840", "2100"))
_FOREVER = 1e15


def _from_march(days: Expression) -> Expression:
    """The days since the last 1 March. Years that start there end in their leap day."""
    in_cycle = (days + 719_468) % _CYCLE_DAYS
    in_century = (in_cycle * 4 + 3) % _CYCLE_DAYS // 4
    return (in_century * 4 + 3) % 1461 // 4


def calendar_part(seconds: Expression, part: str) -> Expression:
    """The month, weekday or other part of a `Date`, counted from 0."""
    days = seconds // _DAY
    weekday = (days + 3) % 7
    if part in ("weekday", "hour"):
        return weekday if part == "weekday" else seconds // 3600 % 24
    if part == "week":  # It belongs to the year of its Thursday. New Year is 306 days after 1 March.
        thursday = days - weekday + 3
        day = _from_march(thursday)
        before_march = _from_march(thursday - day - 1) - 305
        before_new_year = Ranges(day, np.array([306]), np.array([1, 0]), np.nan)
        return (day + before_new_year * (before_march + 306) - 306) // 7
    starts, day = np.cumsum([0, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31]), _from_march(days)
    if part == "day":
        return day - Ranges(day, starts[1:], starts, np.nan)
    return Ranges(day, starts[1:], (np.arange(12) + 2) % 12 // (3 if part == "quarter" else 1), np.nan)


@cache
def _offset_changes(timezone: str) -> tuple[np.ndarray, np.ndarray]:
    """The seconds at which a zone's offset from UTC changes, and the offsets around them.

    They are asked of Arrow, which gives a table's rows their parts, by bisecting each day that has a change.
    """

    def offsets(seconds: np.ndarray) -> np.ndarray:
        local = pc.local_timestamp(pa.array(seconds).cast(pa.timestamp("s", timezone)))
        return local.cast(pa.int64()).to_numpy() - seconds

    days = np.arange(_FIRST_CHANGE, _LAST_CHANGE + (_CYCLE_DAYS + 1) * _DAY, _DAY)
    daily = offsets(days)
    changed = np.flatnonzero(np.diff(daily))
    before, after = days[changed], days[changed + 1]
    for _ in range(_DAY.bit_length()):
        middle = (before + after) // 2
        is_before = offsets(middle) == daily[changed]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    return after, np.append(daily[changed], daily[-1])


def local_time(seconds: Expression, timezone: str | None) -> Expression:
    """The seconds since 1970 on a zone's clocks."""
    if timezone in (None, "UTC"):
        return seconds
    early = Call("clip", (seconds, -_FOREVER, _LAST_CHANGE))
    in_table = early + (seconds - early) % (_CYCLE_DAYS * _DAY)
    return seconds + Ranges(in_table, *_offset_changes(timezone), np.nan)
