import torch

from torchlin.batch import Batch
from torchlin.kernels import choose_backend
from torchlin.kernels.wrappers.blockwise import Blockwise
from torchlin.runtime.cuda import HOST


class RowByRow(Blockwise):
    def _blocks(self, batch, outputs, *by_row, multiple=1):
        for rows in (slice(row, row + 1) for row in range(len(batch))):
            yield rows, batch[rows], [array[rows] for array in by_row]


def test_no_rows_give_a_gram_matrix_of_the_type_that_other_ranks_send():
    backend = RowByRow(choose_backend("torch", HOST, torch.float32), HOST)
    rows = Batch(torch.ones(3, 2), torch.zeros((3, 0), dtype=torch.int32))
    some, none = (backend.gram(rows[:count], torch.ones(count), torch.arange(3), 4) for count in (3, 0))
    assert some.dtype == none.dtype == torch.float64
    assert (some == 3).all() and none.shape == (3, 3) and not none.any()
