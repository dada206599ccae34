"""What all figures share. Text from users is drawn as it is written, and never as mathematics."""

from collections.abc import Sequence

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

#: In matplotlib's default cycle. More curves than this cannot be told apart.
COLOURS = 10
_LONGEST_NAME = 24


def canvas(title: str, x_label: str, y_label: str, inches: tuple[float, float]) -> tuple[Figure, Axes]:
    figure = Figure(figsize=inches, layout="constrained")
    return figure, figure.add_subplot(title=title, xlabel=x_label, ylabel=y_label)


def legend(axes: Axes | Figure, lines: Sequence[Line2D], labels: list[str], corner: str) -> None:
    # Texts are set afterwards, because matplotlib hides a label that starts with an underscore.
    drawn = axes.legend(lines, ["-"] * len(lines), loc=corner, fontsize="small")  # type: ignore[call-overload]
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)


def drawable(name: object, longest: int = _LONGEST_NAME) -> str:
    """A short form of `name`, with an escape for each character that the font would warn about."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    text = "".join(
        letter if letter.isprintable() and font.get_char_index(ord(letter)) else ascii(letter)[1:-1]
        for letter in str(name)
    )
    half = longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[1 - half :]}"


def pixels_of(figure: Figure) -> np.ndarray:
    """(height, width, 3) bytes."""
    drawn = FigureCanvasAgg(figure)
    drawn.draw()
    return np.asarray(drawn.buffer_rgba())[..., :3]
