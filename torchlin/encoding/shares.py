"""What a rank tells of its rows to the rank that fits a column, and the sample made of all ranks' parts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch

from torchlin.data.categories import Levels
from torchlin.data.roles import Role
from torchlin.data.schema import Schema
from torchlin.data.strided import Values
from torchlin.data.table import Table
from torchlin.encoding.sample import Sample
from torchlin.io.arrow_types import is_list
from torchlin.strings.buffers import TEXT
from torchlin.strings.factorize import numbered

_WEIGHT = "\0weight"

#: For each input, the `Levels.learned` of one rank's texts.
type Positions = dict[str, dict[object, np.ndarray]]


class Share(NamedTuple):
    """Some inputs of one rank's rows. Each distinct row is there once, weighted by its repeats."""

    #: Categories are positions in `texts`.
    rows: pa.Table
    texts: dict[str, pa.Array]

    @classmethod
    def of(cls, sample: Sample, roles: Mapping[str, Role]) -> Self:
        table = sample.table
        levels = {
            name: table.levels(name)
            for name, role in roles.items()
            if role == Role.CATEGORICAL and table.role(name) in (Role.CATEGORICAL, Role.NUMERIC)
        }

        def cells(name: str) -> Values | pa.Array:
            if name in levels:
                return levels[name].codes.astype(np.int32, copy=False)
            numeric = roles[name] == Role.NUMERIC
            return np.asarray(table.numbers(name), float) if numeric else table.arrow(name)

        if len(roles) == len(levels) == 1:
            totals = sample.text_totals(name := next(iter(levels))).astype(np.float64)
            held = np.flatnonzero(totals)
            rows = pa.table({name: held.astype(np.int32) - 1, _WEIGHT: totals[held]})
        else:
            rows = pa.table({name: cells(name) for name in roles} | {_WEIGHT: sample.host_weights()})
            if not any(map(is_list, rows.schema.types)):
                sums = rows.group_by(list(roles), use_threads=False).aggregate([(_WEIGHT, "sum")])
                rows = sums.rename_columns([*roles, _WEIGHT])
        return cls(rows, {name: found.texts.cast(TEXT) for name, found in levels.items()})

    @property
    def size(self) -> int:
        """A measure of the work that it brings."""
        return self.rows.nbytes + sum(texts.nbytes for texts in self.texts.values())


class Merged:
    """The shares of all ranks as one `sample`, with the settings of a local one."""

    def __init__(self, shares: Sequence[Share], local: Sample) -> None:
        rows = pa.concat_tables([share.rows for share in shares], promote_options="permissive")
        self._levels: dict[str, Levels] = {}
        # For each rank, where its texts are among those of all.
        self._places: dict[str, list[np.ndarray]] = {}
        for name in shares[0].texts:
            by_rank = [share.texts[name] for share in shares]
            texts, places = numbered(pa.chunked_array(by_rank, TEXT))
            self._places[name] = np.split(places, np.cumsum(list(map(len, by_rank[:-1]))))
            indices = [
                np.append(theirs, np.int32(-1))[share.rows[name].to_numpy()]
                for theirs, share in zip(self._places[name], shares, strict=True)
            ]
            self._levels[name] = Levels(np.concatenate(indices), texts)
        table = Table(rows.drop_columns(_WEIGHT)).with_features(self._levels, Schema())
        self.sample = Sample(table, torch.tensor(rows[_WEIGHT].to_numpy()), local.scale, local.incremental)

    def positions_for(self, rank: int) -> Positions:
        """Where the vocabularies fitted on the sample have that rank's texts, to spare it the search."""
        return {
            name: {known: positions[self._places[name][rank]] for known, positions in levels.learned.items()}
            for name, levels in self._levels.items()
            if levels.learned
        }
