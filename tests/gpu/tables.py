import numpy as np
import torch

from torchlin.columns import Categorical, Numeric

COLUMNS = [Numeric("a"), Numeric("b"), Numeric("c"), Categorical("shop"), Categorical("colour")]


def as_tensors(frame, device):
    """The frame with its levels as numbers, and the same as a dict of tensors."""
    frame = frame.assign(
        shop=frame["shop"].str[1:].astype(np.int16),
        colour=frame["colour"].cat.codes.replace(-1, np.nan).astype(np.float32),
    )
    return frame, {name: torch.tensor(column.to_numpy(), device=device) for name, column in frame.items()}
