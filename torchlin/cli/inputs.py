"""What the flags that every command shares say about its input."""

from torchlin.cli.flags import InputFlags
from torchlin.cli.lists import split_list
from torchlin.data.options import ReadOptions
from torchlin.errors import InputError


def check_input(flags: InputFlags) -> None:
    """Refuse flags that contradict each other."""
    if flags.data and flags.dataset:
        raise InputError("Give --data or --dataset, not both.")
    if flags.rows and flags.dataset != "clicks":
        raise InputError("--rows sets the size of --dataset clicks, and of nothing else.")


def read_options(flags: InputFlags, base: ReadOptions) -> ReadOptions:
    """`base`, with whatever the flags change."""
    return base.overridden(flags.sep, flags.header, split_list(flags.names), flags.skip_rows, flags.encoding)
