"""Reason codes in SQL: each row's strongest contributions, as `reporting.reasons` ranks them."""

from torchlin.export.dialects import Dialect, literal
from torchlin.export.query import Piece, Query, greatest, joined, sql


def reason_outputs(
    contributions: dict[str, Piece], strength: str, count: int, query: Query, dialect: Dialect
) -> dict[str, Piece]:
    """`reason_1`, `contribution_1` and so on.

    Args:
        contributions: by the name that is to be given as the reason.
        strength: a template of a contribution, by which they are ranked. Only those above zero count.
    """
    values = [query.named(value, f"contribution_{name}") for name, value in contributions.items()]
    names, outputs = [literal(name, dialect) for name in contributions], dict[str, Piece]()
    # Each rank's column is known by its number, from 1; or by 0, if the row has no more reasons.
    taken: list[Piece] = []

    def case(subject: Piece, whens: list[Piece], thens: list[Piece]) -> Piece:
        pairs = [sql("WHEN {0} THEN {1}", *pair) for pair in zip(whens, thens, strict=True)]
        return sql("CASE {0} {1} END", subject, joined(" ", pairs))

    numbers: list[Piece] = [str(number) for number in range(1, len(values) + 1)]
    for rank in range(1, count + 1):
        if rank <= len(values):
            left: list[Piece] = [sql(strength, value) for value in values]
            if taken:
                unless_taken, earlier = "CASE WHEN {0} IN ({1}) THEN 0 ELSE {2} END", joined(", ", taken)
                left = [
                    sql(unless_taken, number, earlier, own) for number, own in zip(numbers, left, strict=True)
                ]
            best = greatest(["0", *left], query, dialect, f"strongest_{rank}")
            taken.append(query.named(case(best, ["0", *left], ["0", *numbers]), f"reason_{rank}"))
        chosen = taken[-1] if rank <= len(values) else "0"
        outputs[f"reason_{rank}"] = case(chosen, numbers, list(names))
        outputs[f"contribution_{rank}"] = case(chosen, numbers, values)
    return outputs
