"""Random tables, and random columns of every kind for them."""

import numpy as np
import pandas as pd

from torchlin.columns import (
    Bucketized,
    Categorical,
    Crossed,
    Date,
    Hashed,
    Identity,
    MultiValued,
    Numeric,
    Spline,
)


def draw_rows(generator, rows, reach, blanks, lists=False):
    """A greater `reach` gives values beyond those of a smaller one."""
    frame = pd.DataFrame(
        {
            "amount": generator.standard_t(3, rows) * 10.0**reach,
            "count": generator.integers(9 * reach, size=rows) / reach,
            "slot": generator.integers(4 * reach, size=rows).astype(float),
            "city": [f"c{own}" for own in generator.zipf(1.6, rows) % (8 * reach)],
            "plan": generator.choice(["basic", "plus", "pro", "new"][: 2 + reach], rows),
            "at": pd.Timestamp("2023-11-01")
            + pd.to_timedelta(generator.integers(-(10**7), 10**7, rows) * reach**3, "s"),
        }
    ).astype({"at": "datetime64[us]"})
    frame = frame.mask(generator.random(frame.shape) < blanks)
    if not lists:
        return frame

    def draw_lists():
        """Entries repeat. With a greater `reach`, some are missing, and some lists are empty."""
        entries = [*range(5 * reach), *[None] * (reach - 1)]
        counts, blank = generator.integers(2 - reach, 5, rows), generator.random(rows) < np.median(blanks)
        return [
            None if own else generator.choice(entries, count).tolist()
            for count, own in zip(counts, blank, strict=True)
        ]

    def each(cells, change):
        return pd.Series([None if cell is None else change(cell) for cell in cells], dtype=object)

    ids, words = draw_lists(), draw_lists()
    return frame.assign(
        ids=each(ids, list),
        shares=each(ids, lambda cell: generator.uniform(0.2, 2, len(cell)).tolist()),
        tags=each(draw_lists(), lambda cell: [own if own is None else f"t{own}" for own in cell]),
        words=each(words, lambda cell: " | ".join("" if own is None else f"w{own}" for own in cell)),
        uses=each(words, lambda cell: "|".join("" if own is None else str(own + 0.5) for own in cell)),
    )


def draw_columns(generator, hashes_and_lists):
    def cross(parts, count=2, **options):
        return Crossed(list(generator.choice(parts, count, replace=False)), **options)

    levelled = [
        *(Bucketized("amount", [-5, 0, 0.7, 1e6]), Bucketized("amount", bins=5), Bucketized("count")),
        *(Categorical("city"), Categorical("city", min_count=9), Categorical("plan", ["plus", "other"])),
        *(Categorical("plan"), Identity("slot", 6, default=1), Date("at"), Date("at", ["quarter", "day"])),
        Date("at", ["hour"], timezone="Australia/Lord_Howe"),
        *[Hashed("city", 11), Categorical("plan", ["pro"], oov_buckets=3)] * hashes_and_lists,
    ]
    crosses = [cross(levelled, min_count=least) for least in (1, 1, 4)]
    plain = [Numeric("amount", log=True), Numeric("count"), Date("at", []), Spline("amount", 3)]
    columns = list(generator.choice([*levelled, *crosses, *plain], generator.integers(2, 9), replace=False))
    if not hashes_and_lists:
        return columns
    lists = [
        MultiValued(inner, combiner=generator.choice(["sum", "mean", "sqrtn"]), **options)
        for inner, options in [
            ("tags", {}),
            (Hashed("tags", 4), {}),
            (Identity("ids", 7, default=0), {"weights": "shares"}),
            (Categorical("words", min_count=9), {"separator": "|"}),
            ("words", {"separator": "|", "weights": "uses"}),
        ]
    ]
    one, nested = generator.choice(lists), Crossed([generator.choice(lists), "plan"])
    further = [
        *(
            cross(levelled, 3, buckets=31),
            Crossed(["city", "plan"], 1000),
            cross([*lists, nested], buckets=17),
        ),
        *(
            cross(lists),
            Crossed([one, generator.choice(levelled)], 13),
            Crossed([nested, "city"], min_count=3),
        ),
    ]
    return [
        *columns,
        *generator.choice(lists, 2, replace=False),
        *generator.choice(further, 2, replace=False),
    ]
