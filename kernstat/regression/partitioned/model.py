"""What every model of a Dask frame shares."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from kernstat.common.lazy import properties
from kernstat.common.validation import reject_unknown
from kernstat.data.partitioned.frame import with_column
from kernstat.data.partitioned.source import Source
from kernstat.data.rows import WEIGHTS
from kernstat.exceptions import unsupported
from kernstat.inference.estimators import ESTIMATORS
from kernstat.regression.options import cluster_ways, read_cov_type
from kernstat.regression.partitioned.job import Job

_COLUMNS = (*WEIGHTS, "offset", "exposure", "treatment", "subset")
_BY_ROW = ("data", "endog", "exog", "weights", "save")
_SHOWN = ("formula", "endog_names", "exog_names", "degree", "kernel", "family", "cutoff", "treated")


@properties(_BY_ROW, lambda model, name: unsupported(f"model.{name}"))
@properties(_SHOWN, lambda model, name: getattr(model._inner, name))
class PartitionedModel:
    """A model of a Dask frame, as the formula functions return it.

    It has the `formula`, names and options of the same model in memory, but none of its rows.
    """

    def __init__(
        self,
        build: Callable[..., Any],
        frame: Any,
        options: dict[str, Any],
        fit: Callable[[Job], Any],
        wrap: Callable[..., Any],
    ) -> None:
        for name in ("robust_iter", "exact"):
            if options.get(name):
                unsupported(f"{name}={options[name]}")
        for role in options.keys() & _COLUMNS:
            frame, options[role] = with_column(frame, options[role], role)
        self._source, self._build = Source(frame), partial(build, **options)
        self._run, self._wrap = fit, wrap
        try:
            self._inner = self._build(self._source)
        except ValueError as error:
            error.args = (self._source.recounted(str(error)),)
            raise
        self._source.check()

    def fit(self, *args: Any, **keywords: Any) -> Any:
        """Return the results. The arguments are those of the same model in memory.

        Clusters are named as columns, or given as Dask Series.
        """
        signature = inspect.signature(self._inner.fit)
        reject_unknown(keywords, [*signature.parameters.keys() - {"others"}], "keyword of fit()")
        (bound := signature.bind(*args, **keywords)).apply_defaults()
        keywords = {name: value for name, value in bound.arguments.items() if name != "others"}
        source = self._source
        names: list[str] = []
        if "cov_type" in keywords:
            keywords["cov_type"], given = read_cov_type(keywords["cov_type"], keywords["cov_kwds"])
            if not ESTIMATORS[keywords["cov_type"] or "local"].is_summed:
                unsupported(f"cov_type={keywords['cov_type']!r}")
            if keywords["cov_type"] == "cluster":
                source, names = source.with_columns(cluster_ways(given.get("groups")), "groups")
            elif given:
                unsupported(f"cov_kwds={given!r}", "Leave it out, or cluster by blocks of time")
            keywords["cov_kwds"] = {"groups": names} if names else None
        rows = source.rows(self._inner.data, names)
        if source.is_small:
            model = self._build(source.collected(names)) if names else self._inner
            return self._wrap(self, rows, model.fit(**keywords))
        keywords.pop("cov_kwds", None)
        return self._wrap(self, rows, *self._run(Job(self._inner, source, rows, keywords)))

    def __reduce__(self) -> Any:
        unsupported("Saving or copying a model", "Save its results")

    def __repr__(self) -> str:
        return f"{repr(self._inner).rpartition(', ')[0]}, on a Dask frame>"
