"""Ranks that infer different roles from their own rows. The ranks here are threads."""

import numpy as np
import pyarrow as pa

from tests.columns.test_learning import on_three_ranks
from torchlin.data.features import read_column
from torchlin.data.inference import infer_column
from torchlin.data.roles import Role
from torchlin.data.sync import synced_infos
from torchlin.data.table import Table


def test_lists_that_look_like_vectors_on_one_rank_are_ids_on_all():
    generator = np.random.default_rng(0)
    lists = [generator.integers(1, 9, 20 if row < 200 else 1 + row % 30).tolist() for row in range(300)]

    def roles(rows, world):
        table = Table(pa.table({"items": lists[rows]}))
        own = {"items": infer_column(table, "items")}
        synced = synced_infos(table, own, lambda name, role, *_: read_column(table, name, role), world)
        return own["items"].role, synced["items"].role

    own, synced = zip(*(future.result() for future in on_three_ranks(roles)), strict=True)
    assert own[1:] == (Role.VECTOR, Role.MULTI_VALUED) and set(synced) == {Role.MULTI_VALUED}
