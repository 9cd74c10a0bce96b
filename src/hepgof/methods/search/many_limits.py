"""Which of many signal hypotheses do the data exclude?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from numpy.typing import ArrayLike

from hepgof.builders.signal_grids import Point, read_grid
from hepgof.errors import FitError, InputError
from hepgof.methods.result import provenance
from hepgof.methods.search.hypotheses import Search
from hepgof.methods.search.limit import hypotest_of, limit_of
from hepgof.methods.search.limit_table import LimitRow, LimitTable
from hepgof.models.channel import Blind
from hepgof.models.fingerprint import fingerprint
from hepgof.toys.pvalues import require_level
from hepgof.toys.runner import Running, check_flags, check_toys
from hepgof.toys.spreading import spread


def upper_limits(
    models: Any,
    patches: Any = None,
    *,
    measurement: str | None = None,
    masses: ArrayLike | None = None,
    combine: bool = False,
    pois: Mapping[str, str] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    cl: float = 0.95,
    toys: int | None = None,
    seed: int = 0,
    parameter: str | None = None,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    **running: Unpack[Running],
) -> LimitTable:
    """Find the upper limit, and CLs at a strength of 1, for each of many models.

    Each row holds what `upper_limit` and `hypotest` give for its model. The models are shared
    among the workers, which build one at a time. One that fails is a row with its reason;
    only if all do is the error raised.

    Parameters
    ----------
    models
        One of these:

        - A mapping from names, masses or tuples of masses to models. A datacard's file, or a
          function without arguments, may stand for a model.
        - With `patches`, the background-only workspace or its file.
        - Datacards: a file, a folder with cards at any depth, or a list of those. The mass is
          that of a card's folder (``125/``, ``mH125/``), or else the number in which the names
          differ (``card_125p5.txt``). If several differ, each is a column, and ``$MASS`` is the
          one after a word such as ``m``, ``mH`` or ``mass``.
    patches, measurement
        A ``pyhf.PatchSet``, its dictionary or its file, whose digests must be the workspace's;
        and the measurement to use.
    masses
        For datacards, the values of ``$MASS`` at which to read each.
    combine
        Whether cards of the same mass are combined. By default each has its own row.
    pois, bounds
        As for `from_datacard`.
    cl, toys, seed, parameter, fixed, blind
        As for `upper_limit`.
    **running
        As for `gof`. A checkpoint keeps the toys, and not the fits.

    Examples
    --------
    >>> background, data = ([100], [0, 1]), ([105], [0, 1])
    >>> models = {
    ...     mass: hepgof.from_histograms(background, data, signal=([events], [0, 1]))
    ...     for mass, events in ((200, 80), (400, 40), (600, 10))
    ... }
    >>> [row.values for row in hepgof.upper_limits(models, toys=0) if row.excluded]
    [(200.0,), (400.0,)]
    """
    check_toys(toys, seed, running)
    check_flags(combine=combine)
    require_level(cl)
    cards = {"masses": masses, "combine": combine or None, "pois": pois, "bounds": bounds}
    grid = read_grid(models, patches, measurement=measurement, **cards)

    def row_of(point: Point, own: Running) -> tuple[LimitRow, type[Exception]]:
        row = LimitRow(point.name, point.values, None, None, None)
        try:
            search = Search.of(point.build(), None, fixed, parameter, blind)
            row = replace(row, limit=(limit := limit_of(search, cl, toys, seed, own)))
            test = hypotest_of(search, 1.0, toys, seed, own)
        except (InputError, FitError) as error:
            return replace(row, reason="no CLs: " * bool(row.limit) + str(error)), type(error)
        except Exception as error:
            # Such as the fault of a user's function, which must not cost the other rows.
            return replace(row, reason=f"{type(error).__name__}: {error}"), InputError
        lacking = (r.notes[0] for r in (limit, test) if r.observed is None and not search.blind)
        return replace(row, test=test, reason=next(lacking, None)), FitError

    found = spread(row_of, grid.points, running, lambda each: bool(each[0].limit), "Models")
    rows = tuple(row for row, _ in found)
    limits = [row.limit for row in rows if row.limit]
    if not limits:
        raise found[0][1](f"no model gives a limit; the first is {rows[0].name}: {rows[0].reason}")
    by_toys = any(each and each.toys for row in rows for each in (row.limit, row.test))
    settings: dict[str, Any] = {"cl": cl, "toys": toys}
    settings |= {"parameter": parameter} if parameter else {}
    record = provenance("upper_limits", seed=seed if by_toys else None, **settings)
    record = replace(record, model=fingerprint([each.provenance.model for each in limits]))
    return LimitTable(grid.labels, rows, cl, record)
