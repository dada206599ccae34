"""The two ways in which torchlin fails on purpose."""


class InputError(ValueError):
    """A file, table or argument cannot be used. The message names it and says what would work."""


class TrainingError(RuntimeError):
    """Training could not produce a usable model."""
