"""Time kernstat beside the fastest peer for each job, and print a Markdown table.

The ratio is the peer's time over kernstat's. R's lowess has only the tricube kernel, and keeps it
in the variants of the kernel. A job is timed warm, and as the first of a new process: with
compiled code on the disk, and on up to 100,000 rows also without.
"""

import argparse
import dataclasses

from .data import VARIANTS
from .jobs import JOBS
from .peers import SkippedError
from .timing import duration, load_engines, print_header, print_row


def applies(job, variant):
    """Whether the job responds to everything that this variant changes."""
    unchanged = {name: getattr(VARIANTS["base"], name) for name in job.varies}
    return dataclasses.replace(variant, **unchanged) == VARIANTS["base"]


def time_peers(job, frame, variant):
    """Seconds by peer, and a note for each peer that was skipped."""
    times, notes = {}, []
    for peer in job.peers:
        try:
            times[peer.name] = peer.time(frame, variant)
        except SkippedError as reason:
            notes.append(f"{peer.name} skipped ({reason})")
    return times, notes


def compare(job, variant):
    """The cells of a row, from the peer to the verdict."""
    frame = job.make_data(job.n, variant.design)
    times, notes = time_peers(job, frame, variant)
    ours, target = job.time(frame, variant), f"{job.target}x"
    cost, small = duration(ours), True
    if job.gigabytes:
        peak = job.memory(variant)
        cost, small = f"{cost}, {peak:.2f} GB", peak < job.gigabytes
        target += f", {job.gigabytes} GB"
    firsts = [
        job.time_first(frame, variant, stored) for stored in (True, False)[: 1 + (job.n <= 10**5)]
    ]
    if not times:
        first = ", ".join(map(duration, firsts))
        return "; ".join(notes), "", cost, "", first, target, "skipped"
    fastest = min(times, key=times.get)
    ratio = times[fastest] / ours
    met = ratio >= job.target and small
    if job.first_target:
        met &= times[fastest] / max(firsts) >= job.first_target
        target += f", first {job.first_target}x"
    first = ", ".join(f"{duration(each)} ({times[fastest] / each:.1f}x)" for each in firsts)
    peer = "; ".join([fastest, *notes])
    return (
        peer,
        duration(times[fastest]),
        cost,
        f"{ratio:.1f}x",
        first,
        target,
        "met" if met else "missed",
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    args = parser.parse_args()
    load_engines()
    print_header(
        "Job", "Peer", "Peer time", "kernstat time", "Ratio", "New process", "Target", "Result"
    )
    for name in args.variants:
        for job in map(JOBS.get, args.jobs):
            if applies(job, VARIANTS[name]):
                title = f"{job.title}, n = {job.n:,}" + ("" if name == "base" else f" ({name})")
                print_row(title, *compare(job, VARIANTS[name]))


if __name__ == "__main__":
    main()
