"""Regular expressions for a number in text, and for the ways of saying that one is missing."""

DECIMAL = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
#: A whole number such as 7.0, whose group is its one spelling as a level.
ZERO_FRACTION = r"(-?\d+)\.0+"
NO_VALUE = r"(?i:n/?a|#n/a|nan|nat|null|none|<na>|\\n|[?.-])"
