"""Time torchlin and its peers to the same gap from the optimum, each from the same frame or array.

Needs the `benchmark` extra. The first run searches for each peer's cheapest setting and later runs reuse it.
Unset anything that pins BLAS to older kernels: env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python ...
"""

import argparse
import multiprocessing
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from benchmarks import summary, workloads
from benchmarks.cases import CASES, Case
from benchmarks.contestant import Contestant
from benchmarks.peers import LIBRARIES, PEERS
from benchmarks.race import LEVELS_OFF, TIMED_OUT, Race, Result
from benchmarks.summary import Standing

TORCHLIN = Contestant("torchlin", "ours", [0], lambda task: True)  # It ignores its setting.
# torchlin gets so many times as long as the peers.
_OUR_PATIENCE = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--cases", nargs="*", choices=CASES, default=list(CASES), help="the named cases")
    add(
        "--drawn",
        type=int,
        default=0,
        help=f"draw workloads until so many take a peer over {summary.QUICK} s",
    )
    add("--seed", type=int, default=0, help="that of the first drawn workload")
    add("--size", type=float, default=1, help="multiplies the largest drawn workloads; 10 reaches 10M rows")
    add("--peers", nargs="+", help="parts of names")
    add("--repeats", type=int, default=3)
    add("--limit", type=float, default=60, help="seconds that a peer's fit may take")
    add("--drawn-limit", type=float, default=10, help="the same on a drawn workload")
    add(
        "--least-lead",
        type=float,
        default=2,
        help="where torchlin is slow, lengthen the peers' limit to this multiple of its time",
    )
    add(
        "--patience",
        type=float,
        default=1.2,
        help="give up on a peer at this multiple of the best one's time",
    )
    add("--search", action="store_true", help="search again for settings that are cached")
    add("--compile-time", action="store_true", help="time torchlin's compilation too")
    add("--chart", type=Path, help="draw the leads here")


def _is_installed(peer: Contestant) -> bool:
    return find_spec(LIBRARIES[peer.module]) is not None


def time_peers(race: Race, limit: float, options: argparse.Namespace) -> list[Result]:
    """Each peer at its cheapest setting, the fastest first. That one is timed again now."""
    entered = {
        peer.name: peer
        for peer in filter(_is_installed, PEERS)
        if peer.enters(race.task)
        and any(part.lower() in peer.name.lower() for part in options.peers or race.case.peers)
    }
    results: dict[str, Result] = {}
    # A peer is not searched again with more time if another is known to reach the gap.
    settled = any((known := race.remembered(peer)) and known.reached for peer in entered.values())
    for name, peer in entered.items():
        if peer.instead_of and results.get(peer.instead_of, Result("")).note != LEVELS_OFF:
            continue
        times = [options.patience * (other.seconds or 0) + 0.1 for other in results.values() if other.reached]
        result = None if options.search else race.remembered(peer)
        if not result or (not (times or settled) and result.timed_out_before(limit)):
            result = race.search(peer, min([limit, *times]))
            print(f"  {result}", file=sys.stderr)
            if result.gap is not None or not result.note.startswith("failed"):
                race.remember(peer, result)
        results[name] = result
    ranked = sorted(results.values(), key=lambda result: (not result.reached, result.seconds or 0))
    if ranked and (best := ranked[0]).reached:
        again = race.time(entered[best.contestant], best.setting, options.repeats, limit)
        ranked[0] = replace(again, near_seconds=best.near_seconds) if again.reached else best
    return ranked


def run_case(name: str, family: str | None, case: Case, options: argparse.Namespace) -> Standing:
    limit = options.drawn_limit if family else options.limit
    with tempfile.TemporaryDirectory() as folder:
        race = Race(case, Path(folder))
        ours = race.time(TORCHLIN, None, options.repeats, _OUR_PATIENCE * limit)
        if ours.note.startswith(TIMED_OUT):
            ours = replace(ours, seconds=_OUR_PATIENCE * limit)
        elif ours.reached:
            limit = max(limit, round(options.least_lead * (ours.seconds or 0)))
        peers = time_peers(race, limit, options)
        # An optimum that is torchlin's own tighter fit stands only if no peer has done better.
        if (ours.gap or 0) - min((peer.gap or 0 for peer in peers), default=0) > case.target:
            ours = replace(ours, reached=False, note="a peer found a lower objective")
        standing = Standing(name, family, ours, peers, limit)
        print(f"{name}: {standing.lead:.2f}x, {standing.ours}", file=sys.stderr)
        if options.compile_time:
            print(f"  It compiles in {race.compile_seconds(TORCHLIN):.1f} s.", file=sys.stderr)
    return standing


def run_cases(options: argparse.Namespace) -> Iterator[Standing]:
    for name in options.cases:
        try:
            yield run_case(name, None, CASES[name], options)
        except FileNotFoundError as error:
            print(f"Skipped {name}: {error}", file=sys.stderr)
    seed, counted = options.seed, 0
    while counted < options.drawn:
        name, case = workloads.drawn(seed, options.size)
        yield (standing := run_case(name, name.split()[0], case, options))
        seed, counted = seed + 1, counted + standing.counts


def run(options: argparse.Namespace) -> None:
    warnings.simplefilter("ignore", FutureWarning)
    # torchlin keeps all its threads in a fork only if it was imported before torch, and numba was not.
    multiprocessing.set_forkserver_preload(
        ["torchlin", "lightning", "pandas", "sklearn.linear_model", "sklearn.svm"]
    )
    if missing := {LIBRARIES[peer.module] for peer in PEERS if not _is_installed(peer)}:
        print(f"Not installed, and so left out: {', '.join(sorted(missing))}.\n")
    standings: list[Standing] = []
    with suppress(KeyboardInterrupt):  # What has been measured is still printed.
        standings.extend(run_cases(options))
    summary.print_table(standings)
    if options.drawn:
        print()
        summary.print_means(standings)
    if options.chart:
        summary.chart(standings, options.chart)
