"""Encoded columns as the first layer of a network."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from torchlin.batch import UNKNOWN, Batch
from torchlin.columns import Encoder
from torchlin.errors import InputError


class ColumnEmbedding(nn.Module):
    """Gives each level a learned vector, and each row one vector for each field.

    A field is a column of `Batch.codes`, or after those a multi-valued column, whose vectors are combined
    as the column says. A sparse matrix is one field. An unknown level's vector is zero, and stays so.
    A blank where training had none gets the field's mean vector over the training rows.

    Args:
        encoder: a fitted encoder, or an estimator's `encoder_`.
        width: the length of a vector.
        sparse: whether the table's gradient is sparse, for an optimiser such as `SparseAdam`.

    Attributes:
        weight: the (1 + levels, width) table. It starts from a normal of deviation `width ** -0.5`.
        fields: how many fields there are.
        out_features: `numbers + fields * width`.
    """

    bag_starts: Tensor

    def __init__(self, encoder: Encoder, width: int, sparse: bool = False) -> None:
        super().__init__()
        if not isinstance(width, int) or width < 1:
            raise InputError(f"width must be a whole number of 1 or more, not {width!r}.")
        starts = [span.start for span in encoder.bag_spans]
        self.width, self.sparse, self.fields = width, sparse, len(encoder.spans) + len(starts)
        self.out_features = encoder.numbers + self.fields * width
        self.register_buffer("bag_starts", torch.tensor(starts, dtype=torch.int32), persistent=False)
        self.weight = nn.Parameter(torch.empty(1 + encoder.levels, width))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.weight.normal_(0, self.width**-0.5)[UNKNOWN] = 0

    def fits(self, encoder: Encoder) -> bool:
        """Whether it is laid out as this encoder's batches are."""
        starts = [span.start for span in encoder.bag_spans]
        sizes = (
            1 + encoder.levels,
            encoder.numbers + (len(encoder.spans) + len(starts)) * self.width,
            starts,
        )
        return sizes == (len(self.weight), self.out_features, self.bag_starts.tolist())

    def by_field(self, batch: Batch) -> Tensor:
        """(rows, fields, width)."""
        vectors = self._of_levels(batch.without_blanks())
        if not batch.blanks:
            return vectors
        mask, averages = batch.blanks
        entries = embedding(averages.codes, self.weight, sparse=self.sparse)
        entries = entries * averages.values[:, None].to(vectors.dtype)
        means = vectors.new_zeros(self.fields, self.width).index_add(0, averages.owners(), entries)
        return vectors + mask[..., None] * means

    def _of_levels(self, batch: Batch) -> Tensor:
        vectors = embedding(batch.codes, self.weight, UNKNOWN, sparse=self.sparse)
        if not batch.ragged:
            return vectors
        rows, bags, (_, codes, values) = vectors.shape[0], len(self.bag_starts), batch.ragged
        slots = batch.ragged.owners() * bags + torch.bucketize(codes, self.bag_starts, right=True) - 1
        entries = embedding(codes, self.weight, sparse=self.sparse) * values[:, None].to(vectors.dtype)
        combined = vectors.new_zeros(rows * bags, self.width).index_add(0, slots, entries)
        return torch.cat([vectors, combined.view(rows, bags, self.width)], 1)

    def forward(self, batch: Batch) -> Tensor:
        """(rows, out_features): the scaled numbers, and then the fields' vectors."""
        return torch.cat([batch.numbers.to(self.weight.dtype), self.by_field(batch).flatten(1)], 1)

    def extra_repr(self) -> str:
        return f"levels={len(self.weight) - 1}, fields={self.fields}, width={self.width}"
