"""The summary of a density."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from kernstat.common.arrays import order_statistics
from kernstat.density.prediction import Level
from kernstat.report import wording
from kernstat.report.places import along
from kernstat.report.tables import Summary, Table
from kernstat.report.wording import number, percent

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
SIDES = (("lower", "above", "below"), ("upper", "below", "above"))


def summarise_density(levels: list[Level], alpha: float) -> Summary:
    """Return the summary of a density, or of each level's, with intervals at 1 - `alpha`."""
    level, data = levels[0], levels[0].data
    left: list[tuple[str, object]] = [
        ("Density", level.label()),
        ("Method", _method(level)),
        ("Kernel", level.specification.kernel.name),
        ("Smoothness", _how_set(level.specification.selector)),
    ]
    right: list[tuple[str, object]] = [
        ("No. Observations", data.n_total),
        ("Rows Dropped", data.n_missing + data.n_zero_weight),
    ]
    if data.weights is not None:
        right.append(("Effective Rows", f"{sum(each.effective_rows for each in levels):.1f}"))
    heads = ["", "bandwidth", "min", "median", "max"]
    tables = [Table("Variables", heads, _rows(levels, _variables)), values_table(levels, alpha)]
    return Summary("Kernel Density Results", left, right, tables, _notes(levels))


def values_table(levels: list[Level], alpha: float) -> Table:
    """Return the table of the density at a few quantiles, with intervals at 1 - `alpha`."""
    first, *others = levels[0].data.numeric
    title = f"Density at quantiles of {first.name}"
    title += ", with other variables at their median" if others else ""
    heads = [first.name, "density", "std err", *wording.limit_names(alpha)]
    return Table(title, heads, _rows(levels, lambda each: _values(each, alpha)))


def _method(level: Level) -> str:
    if not level.is_local:
        return "Kernel sum"
    return "Local log-quadratic" if level.specification.dimension == 1 else "Tilted kernel"


def _how_set(selector: str | None) -> str:
    if selector is None:
        return "given"
    name = "Sheather-Jones" if selector == "plugin" else wording.selector_name(selector)
    return "cross-validated" if selector == "auto" else f"chosen by {name}"


def _rows(levels: list[Level], rows: Callable[[Level], list[list[str]]]) -> list[list]:
    return [
        [f"{level.name}: {name}" if level.name else name, *rest]
        for level in levels
        for name, *rest in rows(level)
    ]


def _variables(level: Level) -> list[list[str]]:
    return [
        [
            v.name,
            wording.width_text(v, h),
            *wording.value_texts(v, order_statistics(x, [0, 0.5, 1])),
        ]
        for v, h, x in zip(level.data.numeric, level.density.widths, level.x.T, strict=True)
    ]


def _values(level: Level, alpha: float) -> list[list[str]]:
    at = along(level.x, 0, QUANTILES[1:-1] if level.name else QUANTILES)
    frame, names = level.pointwise(at, alpha), wording.value_texts(level.data.numeric[0], at[:, 0])
    return [[name, *map(number, row[:4])] for name, row in zip(names, frame.values, strict=True)]


def _notes(levels: list[Level]) -> list[str]:
    level, data = levels[0], levels[0].data
    notes = ["Intervals are pointwise."]
    if level.bias_correction:
        notes[0] += " They are built on a narrower window, to allow for the bias of smoothing."
    else:
        notes[0] += " They do not allow for the bias of smoothing, which lowers peaks."
    for each in levels:
        found = [text for j in range(level.specification.dimension) for text in _findings(each, j)]
        if each.inflation:
            found.append(
                "Neighbouring rows are alike, as in a Markov chain, a series or a panel. Standard "
                f"errors allow for it, and are up to {each.inflation[0][1].max() ** 0.5:.1f} "
                "times those of independent rows. If the order means nothing, shuffle the rows."
            )
        notes += [f"For {each.name}: {text}" if each.name else text for text in found]
    timed = (
        variable for variable in data.numeric[: level.specification.dimension] if variable.is_time
    )
    notes += [f"The density is per day of {variable.name}." for variable in timed]
    if level.is_local:
        notes.append("The bandwidth varies from place to place; the table has a typical one.")
    if data.weights is not None:
        notes.append("Weights are taken as sampling weights. The quantiles are unweighted.")
    return notes


def _findings(level: Level, column: int) -> Iterator[str]:
    variable, x = level.data.numeric[column], level.x[:, column]
    traits, name = level.density.traits[column], variable.name
    support, logged, step, copies, atoms = traits[:5]

    def text(value: float) -> str:
        short = not variable.is_time and float(f"{value:.4g}") == value and not variable.origin
        ends = order_statistics(x, [0.05, 0.95])
        return f"{value:g}" if short else wording.value_texts(variable, np.r_[value, ends])[0]

    if level.specification.circle:
        yield f"{name} is periodic: {text(support[1])} joins {text(support[0])}."
    ends = zip(
        SIDES, support, level.specification.bounds[column], logged, traits.tails, strict=True
    )
    for side, end, given, log, tail in ends:
        if log:
            yield f"{name} is smoothed on the log scale of its distance {side[1]} {text(end)}."
        elif not np.isfinite(end) or level.specification.circle or end in dict(atoms):
            continue
        elif tail:
            yield f"{name} falls steeply {side[2]} {text(end)}, to a thin tail."
        else:
            how = "was given" if end == given else "was found in the data"
            yield f"{name} has a hard edge: its {side[0]} bound of {text(end)} {how}."
    units = [
        wording.width_text(variable, each) if variable.is_time else f"{each:.{digits}g}"
        for each, digits in ((step, 4), (traits.coarsest, 2))
    ]
    if traits.coarsest:
        yield f"{name} is heaped on values about {units[1]} apart. That rounding is smoothed over."
    elif step:
        yield f"{name} is rounded to steps of {units[0]}, which are smoothed over."
    if traits.frequencies and level.x.shape[1] == 1:
        yield f"{name} is discrete: cdf, ppf and rvs keep to its values."
    if copies > 1:
        yield f"Values of {name} are repeated, so that {copies:.2g} rows count as one."
    if not atoms and not level.is_local:
        values, counts = np.unique(x, return_counts=True)
        heaped = counts.max() > max(len(x) / 5, 5)
        atoms = ((values[counts.argmax()], counts.max() / len(x)),) * bool(heaped)
    for place, share in atoms:
        yield (
            f"{name} is {text(place)} in {percent(round(share, 2))} of the rows. A point mass has "
            "no density: the height there depends on the width that it is drawn with."
        )
