"""Which plots show which result, and how they become files."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Unpack

import matplotlib.style
import mplhep
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from hepgof.errors import InputError, unknown
from hepgof.methods.bias.result import BiasStudy
from hepgof.methods.bias.spurious import SpuriousSignal
from hepgof.methods.contours.result import ContourResult
from hepgof.methods.fit import FitResult
from hepgof.methods.gof.outliers import Rejection
from hepgof.methods.gof.result import GofResult
from hepgof.methods.impacts.result import Impacts
from hepgof.methods.intervals.result import ScanResult
from hepgof.methods.peak import PeakFit
from hepgof.methods.regions.compatible import Compatibility
from hepgof.methods.regions.validated import Validation
from hepgof.methods.search.limit import Limit
from hepgof.methods.search.limit_table import LimitTable
from hepgof.methods.search.mass_scan_result import MassScan
from hepgof.methods.search.significance import Significance
from hepgof.methods.selection.compare import Comparison
from hepgof.methods.selection.envelope import EnvelopeSelection
from hepgof.methods.selection.orders import Selection
from hepgof.plot import (
    captions,
    contours,
    distributions,
    grids,
    inference,
    spectra,
    studies,
)
from hepgof.plot.channel_figures import MOST_CHANNELS, of_categories, of_fit
from hepgof.plot.drawing import BINNED, OBSERVABLE, Drawing, Options
from hepgof.plot.labels import check
from hepgof.plot.limit_table import drawings as table_drawings
from hepgof.plot.ranking import breakdown, ranking
from hepgof.plot.regions import drawings as region_drawings

PIXELS = 900
"""The width of a rendered figure."""


def figures(result: Any, **options: Unpack[Options]) -> dict[str, Drawing]:
    """Return the plots of a result by title, each as a function that takes ``ax``.

    Each also has a ``caption``: plain text that says what it shows and how to read it.

    Parameters
    ----------
    experiment, status, lumi, energy
        For every plot, as in `Labels`.
    unit, xlabel
        For the plots against the observable or a mass.
    rebin
        For the plots of binned data.
    samples
        For the stacks, as in `stack`.

    Raises
    ------
    InputError
        If an option applies to none of the plots.

    Examples
    --------
    >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
    >>> model = hepgof.from_histograms(background, data, signal=signal)
    >>> list(hepgof.plot.figures(hepgof.upper_limit(model), experiment="CMS"))
    ['CLs']
    """
    return figures_of([result], **options)[0]


def figures_of(results: Iterable[Any], **options: Unpack[Options]) -> list[dict[str, Drawing]]:
    """Return the `figures` of each result. An option need apply to only one of them."""
    check(options, Options.__annotations__)
    given = {key: value for key, value in options.items() if value is not None}
    found = [dict(_figures(result)) for result in results]
    taken = {key for each in found for drawing in each.values() for key in drawing.takes}
    if unused := [key for key in given if key not in taken]:
        raise InputError(f"there is no figure to which {unused[0]} applies")
    return [{title: drawing.given(given) for title, drawing in each.items()} for each in found]


def _figures(result: Any) -> Iterator[tuple[str, Drawing]]:
    match result:
        case GofResult():
            for name, test in result.tests.items():
                if test.samples.size:
                    yield (
                        f"toys of {name}",
                        Drawing(
                            partial(distributions.gof, result, name),
                            captions.TOYS.format(test=name),
                        ),
                    )
            if result.toys and len(result.channels) > 1:
                yield (
                    "p-values by channel",
                    Drawing(partial(distributions.pvalues, result), captions.PVALUES),
                )
            yield from of_fit(result)
        case FitResult() | Rejection():
            yield from of_fit(result)
        case PeakFit():
            yield from _figures(result.gof)
            yield from _figures(result.selection)
        case Selection():
            yield _of_orders(result)
            if result.leading.step.samples.size:
                yield (
                    "toys of the step",
                    Drawing(partial(distributions.step, result), captions.STEP),
                )
        case EnvelopeSelection():
            for family, selection in result.selections.items():
                title, drawing = _of_orders(selection)
                yield f"{title} of {family}", drawing
        case Comparison() if result.null_samples.size:
            yield (
                "likelihood ratio",
                Drawing(partial(distributions.comparison, result), captions.COMPARISON),
            )
        case ScanResult():
            yield (
                "scan",
                Drawing(
                    partial(inference.scan, result),
                    captions.SCAN.format(parameter=result.parameter),
                ),
            )
            yield from of_categories(result.fit)
            names = dict.fromkeys(
                name for each in result.members.values() for name in each.expected
            )
            for name in list(names)[:MOST_CHANNELS]:
                yield (
                    f"members in {name}",
                    Drawing(
                        partial(spectra.members, result, name),
                        captions.MEMBERS.format(channel=name),
                        BINNED,
                    ),
                )
        case Impacts():
            if result.nuisances:
                caption = captions.RANKING.format(parameter=result.parameter)
                yield "ranking", Drawing(partial(ranking, result), caption)
            if result.breakdown:
                caption = captions.BREAKDOWN.format(parameter=result.parameter)
                yield "breakdown", Drawing(partial(breakdown, result), caption)
        case ContourResult():
            caption = captions.CONTOUR.format(*result.parameters)
            yield "contours", Drawing(partial(contours.contour, result), caption)
        case BiasStudy():
            yield "bias", Drawing(partial(studies.bias, result), captions.BIAS)
            yield "coverage", Drawing(partial(studies.coverage, result), captions.COVERAGE)
            if len({row.fit for row in result.rows}) > 1:
                yield (
                    "bias by truth and fit",
                    Drawing(partial(studies.bias_matrix, result), captions.BIAS_MATRIX),
                )
        case SpuriousSignal():
            yield (
                "spurious signal",
                Drawing(partial(studies.spurious, result), captions.SPURIOUS, OBSERVABLE),
            )
        case Significance() if result.samples.size or result.weighted:
            yield (
                "toys of the significance",
                Drawing(partial(distributions.significance, result), captions.SIGNIFICANCE),
            )
        case Validation() | Compatibility():
            yield from region_drawings(result)
        case Limit():
            yield (
                "CLs",
                Drawing(
                    partial(inference.limit, result),
                    captions.LIMIT.format(parameter=result.parameter),
                ),
            )
        case LimitTable():
            yield from table_drawings(result)
        case MassScan():
            yield (
                "local p-values",
                Drawing(partial(inference.local_pvalues, result), captions.LOCAL, OBSERVABLE),
            )
            if any(result.limits):
                yield (
                    "limits",
                    Drawing(partial(inference.limits, result), captions.LIMITS, OBSERVABLE),
                )


def _of_orders(result: Selection) -> tuple[str, Drawing]:
    if grids.on_grid(result):
        return "grid of orders", Drawing(partial(grids.order_grid, result), captions.GRID)
    return "orders", Drawing(partial(spectra.orders, result), captions.ORDERS, BINNED)


def read_style(style: str | None) -> Any:
    """Return the settings of one of mplhep's styles, or none."""
    known = [name for name in mplhep.style.__all__ if isinstance(getattr(mplhep.style, name), dict)]
    if style is not None and style not in known:
        raise unknown("style", style, known)
    return {} if style is None else getattr(mplhep.style, style)


def render(drawing: Callable[..., Any], formats: Sequence[str], style: str | None) -> list[bytes]:
    """Draw a plot away from any screen, and return it in each file format."""
    # Layout takes half of the time. With any engine, even "none", each save draws twice.
    settled = {"figure.autolayout": False, "figure.constrained_layout.use": False}
    # Without hinting, names are as wide in a PDF as in the picture for which room was made.
    with matplotlib.style.context([read_style(style), settled, {"text.hinting": "none"}]):
        dpi = PIXELS / matplotlib.rcParams["figure.figsize"][0]
        figure, contents = Figure(dpi=dpi, layout=(engine := ConstrainedLayoutEngine())), []
        FigureCanvasAgg(figure)
        drawing(ax=figure.add_subplot())
        engine.execute(figure)
        figure.set_layout_engine(None)
        for kind in formats:
            stream = io.BytesIO()
            figure.savefig(stream, format=kind, dpi=dpi)
            contents.append(stream.getvalue())
    return contents


def file_names(titles: Iterable[str]) -> list[str]:
    """Return a numbered name for each title, with what is safe in a file's name."""
    stems = (re.sub(r"[^A-Za-z0-9]+", "-", title).strip("-")[:60] for title in titles)
    return [f"{i:02d}-{stem}" for i, stem in enumerate(stems, 1)]
