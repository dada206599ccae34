"""torchlin against the fastest peer in each case: as a table, as means and as a chart."""

from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks import markdown
from benchmarks.race import TIMED_OUT, Result

#: Where the fastest peer takes less than this many seconds, fixed costs decide, and nobody waits.
QUICK = 0.05


class Standing(NamedTuple):
    case: str
    #: The family of a drawn workload.
    family: str | None
    ours: Result
    #: The fastest first.
    peers: list[Result]
    #: The time that the peers were given.
    limit: float

    @property
    def winner(self) -> Result | None:
        return next((peer for peer in self.peers if peer.reached), None)

    @property
    def peer_seconds(self) -> float:
        """At least this, if none has reached the gap; and NaN if more time would not have helped any."""
        timed_out = any(peer.note.startswith(TIMED_OUT) for peer in self.peers)
        return (self.winner and self.winner.seconds) or (self.limit if timed_out else np.nan)

    @property
    def lead(self) -> float:
        """Zero if torchlin has ended above the gap. Either side that ran out of time counts at its limit."""
        timed = self.ours.reached or self.ours.note.startswith(TIMED_OUT)
        return self.peer_seconds / self.ours.seconds if timed and self.ours.seconds else 0.0

    @property
    def counts(self) -> bool:
        return self.family is not None and self.peer_seconds > QUICK


def _times(lead: float) -> str:
    return f"{lead:.{1 + (lead < 1)}f}x"


def print_table(standings: list[Standing]) -> None:
    markdown.header(
        "Case",
        "torchlin, s",
        "Fastest peer",
        "Peer, s",
        "Lead",
        "At twice the gap",
        "Peak MB, torchlin / peer",
    )
    for standing in standings:
        ours, peer = standing.ours, standing.winner
        near = min((other.near_seconds or np.inf for other in standing.peers), default=np.inf)
        sooner = _times(near / ours.seconds) if ours.seconds and near < standing.peer_seconds / 1.5 else ""
        peaks = " / ".join(f"{(result.peak_bytes or 0) / 1e6:,.0f}" for result in (ours, peer) if result)
        markdown.row(
            standing.case,
            ours.seconds if ours.reached else ours.note or "missed the gap",
            peer.contestant if peer else "none",
            peer.seconds if peer else f"over {standing.limit:g}",
            "over " * (ours.reached and not peer) + _times(standing.lead),
            sooner,
            peaks,
        )


def print_means(standings: list[Standing]) -> None:
    counted = [standing for standing in standings if standing.counts]
    groups = {family: [each for each in counted if each.family == family] for family in _families(counted)}
    groups["All of these"] = counted
    groups[f"The peer takes under {QUICK} s"] = [
        each for each in standings if each.family and each.peer_seconds <= QUICK
    ]
    markdown.header("Drawn workloads", "Count", "Geometric mean", "Worst", "Best")
    for name, members in groups.items():
        if leads := [member.lead for member in members]:
            mean = geometric_mean(leads) if all(leads) else 0
            markdown.row(name, len(leads), *map(_times, (mean, min(leads), max(leads))))


def _families(standings: list[Standing]) -> list[str]:
    return sorted({standing.family for standing in standings if standing.family})


def chart(standings: list[Standing], path: Path) -> None:
    """A line for each family of drawn workloads and each named case, with a dot for each lead."""
    lines: dict[str, list[float]] = {}
    for standing in standings:
        if standing.lead > 0 and (standing.counts or not standing.family):
            name = f"{standing.family}, drawn" if standing.family else standing.case
            lines.setdefault(name, []).append(standing.lead)
    figure = Figure((7, 0.8 + 0.25 * len(lines)), layout="constrained")
    axes = figure.subplots()
    for name, leads in sorted(lines.items(), key=lambda line: geometric_mean(line[1])):
        colours = ["tab:blue" if lead >= 1 else "tab:red" for lead in leads]
        axes.scatter(leads, [name] * len(leads), c=colours, alpha=0.7, linewidths=0)
    axes.set(xscale="log", xlabel="Times as fast as the fastest peer, to the same objective")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(which="both", alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
