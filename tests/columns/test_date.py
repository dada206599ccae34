import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from torchlin import InputError, LogisticRegression
from torchlin.columns import Date

TIMES = pd.Series(pd.to_datetime(np.random.default_rng(0).integers(0, 2 * 10**9, 300), unit="s"))


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
def test_parts_are_those_of_pandas(expand, zone):
    local = TIMES.dt.tz_localize("UTC").dt.tz_convert(zone or "UTC").dt
    parts = {
        **{
            "quarter": local.quarter,
            "month": local.month,
            "week": local.isocalendar().week,
            "day": local.day,
        },
        **{"weekday": local.day_name().str[:3], "hour": local.hour},
    }
    found = expand(Date("t", list(parts), timezone=zone), {"t": TIMES})
    expected = pd.get_dummies(pd.DataFrame(parts).astype(str).add_prefix("t."), prefix_sep="=")
    np.testing.assert_array_equal(found[expected.columns], expected)
    assert found.drop(columns="t").to_numpy().sum() == 6 * len(TIMES)
    np.testing.assert_allclose(found["t"], (TIMES - pd.Timestamp(0)) / pd.Timedelta(days=1), rtol=1e-6)


@pytest.mark.parametrize(
    "times",
    [
        TIMES.astype(str),
        TIMES.dt.strftime("%d/%m/%Y %I:%M:%S %p").astype("category"),
        TIMES.dt.tz_localize("UTC").dt.tz_convert("America/Lima"),
        TIMES.astype("datetime64[ns]"),
        TIMES.astype(object),
    ],
)
def test_any_form_of_a_time_is_that_time(expand, times):
    pd.testing.assert_frame_equal(
        expand(Date("t"), {"t": TIMES}, {"t": times}), expand(Date("t"), {"t": TIMES})
    )


def test_dates_are_inferred_and_get_the_parts_that_vary():
    days = [datetime.date(2024, 3, day) for day in range(1, 29)] + [None]
    weekend = [day is None or day.weekday() > 4 for day in days]
    model = LogisticRegression(C=100).fit(pl.DataFrame({"t": days}), weekend)
    names = model.get_feature_names_out().tolist()
    assert names[:3] == ["t", "t is missing", "t.weekday=Mon"] and len(names) == 10
    assert model.predict(pd.DataFrame({"t": ["2024-03-30", "March 29, 2024", ""]})).tolist() == [
        True,
        False,
        True,
    ]


def test_the_order_that_training_showed_is_kept(active):
    column = Date("t", ["month"], trend=False)
    assert active(column, {"t": ["31/01/2024"]}, {"t": ["01/02/2024"]}) == [{"t.month=2": 1}]
    assert active(column, {"t": ["01/31/2024"]}, {"t": ["01/02/2024"]}) == [{"t.month=1": 1}]
    assert active(Date("t", ["month"], trend=False, format="%m|%Y"), {"t": ["07|2024"]}) == [{"t.month=7": 1}]


@pytest.mark.parametrize(
    ("options", "cells", "message"),
    [
        ({}, ["01/01/2024", "01/02/2024"], "'t', row 1 .*day_first"),
        ({}, ["2024-01-01", "soon"], "'t', row 1 .*'soon' is not a date"),
        ({"parts": ["season"]}, [], "parts of 't'"),
        ({"timezone": "Mars/Base"}, [], "timezone of 't'"),
    ],
)
def test_faults_are_named(expand, options, cells, message):
    with pytest.raises(InputError, match=message):
        expand(Date("t", **options), {"t": cells})
