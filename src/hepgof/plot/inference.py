"""Scans, limits and p-values."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Unpack

import numpy as np
from matplotlib import rcParams
from matplotlib.patches import Rectangle
from matplotlib.transforms import Bbox, TransformedBbox
from scipy import special
from scipy.interpolate import Akima1DInterpolator, PchipInterpolator

from hepgof.arrays import Floats, as_floats
from hepgof.errors import InputError
from hepgof.methods.intervals.result import ScanResult, rise_for
from hepgof.methods.search.limit import Limit
from hepgof.methods.search.mass_scan_result import MassScan
from hepgof.methods.search.wording import limit_text, z_text
from hepgof.plot.canvas import INNER_BAND, OUTER_BAND, Ready, colour, pen, symbol, text
from hepgof.plot.frame import Frame
from hepgof.plot.labels import Labels
from hepgof.plot.rivals import MOST_NAMED, among, by_rank
from hepgof.plot.wording import with_errors

HYPOTHESIS = "Signal mass"
"""What a mass scan runs over, if no histogram gives it a label."""

SMOOTH = 200
"""The points of a line that shows no corners."""

AtMass = float | Mapping[float, float] | Callable[[float], float] | None


def scan(result: ScanResult, *, ax: Any = None, **labels: Unpack[Labels]) -> Any:
    r"""Draw each member's profile, their envelope, and the 68% and 95% intervals.

    Of many members, those that form the envelope or come nearest are named, and the others grey.
    With many members in several envelopes, only the envelope of them all is drawn.

    Examples
    --------
    >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
    >>> model = hepgof.from_histograms(background, data, signal=signal)
    >>> ax = hepgof.plot.scan(hepgof.scan(model))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('$\\mu$', '$-2\\,\\Delta\\ln L$')
    """
    frame, order = Frame(ax, labels, result), np.argsort(result.points)
    ax, x, envelope = frame.ax, result.points[order], result.envelope[order]
    top, width = np.clip(envelope[np.isfinite(envelope)].max(initial=0), 4.5, 10), pen(ax)
    name = "Envelope" if result.curves else "Profile"
    ax.plot(
        *_through(x, envelope, result.best),
        color="black",
        linewidth=(2 + bool(result.curves)) * width,
        label=name,
    )
    several = len(result.winners) > 1 and len(result.curves) > MOST_NAMED
    members = [] if several else by_rank(result)
    for i, name in enumerate(members):
        beyond = " (off scale)" * (not (result.curves[name] < top).any())
        label, style = among(i, len(members), text(name) + beyond)
        style["linewidth"] *= width
        ax.plot(*_through(x, result.curves[name][order]), label=label, **style)
    ax.set(xlim=x[[0, -1]], ylim=(0, top))
    # The curves end here, however much room the legend takes above them.
    window = TransformedBbox(Bbox([[x[0], 0], [x[-1], top]]), ax.transData)
    for line in ax.lines:
        line.set_clip_box(window)
    for cl, shade in ((0.95, "0.92"), (0.6827, "0.8")):
        try:
            stretches = np.clip(result.segments(cl), x[0], x[-1])
        except InputError:
            continue
        for i, (low, high) in enumerate(stretches):
            label = None if i else text(f"{cl:.0%} interval")
            ax.add_patch(Rectangle((low, 0), high - low, rise_for(cl), color=shade, label=label))
    words = [_measured(result)]
    words += ["Intervals from toys (Feldman-Cousins)"] * (result.toy_pvalues is not None)
    words += [f"{len(result.winners)} envelopes profiled"] * several
    height = r"$-2\,\Delta\ln L$" + " + penalty" * bool(result.curves)
    return frame.finish(symbol(result.parameter), height, "\n".join(words))


def _through(x: Floats, rises: Floats, best: float | None = None) -> tuple[Floats, Floats]:
    """Return a smooth line through a profile, or the points themselves if any is missing.

    Given its minimum, the signed root is interpolated monotonically; otherwise the profile,
    by Akima's local cubics. Either way a parabola stays one.
    """
    if x.size < 4 or not (np.isfinite(rises).all() and (np.diff(x) > 0).all()):
        return x, rises
    fine = np.union1d(x, np.linspace(x[0], x[-1], SMOOTH))
    if best is None:
        return fine, Akima1DInterpolator(x, rises)(fine)
    roots = np.sign(x - best) * np.sqrt(rises.clip(0))
    return fine, PchipInterpolator(x, roots)(fine) ** 2


def _measured(result: ScanResult) -> str:
    """Write the best value, with its 68% interval if that is one finite stretch."""
    name, best = symbol(result.parameter), result.best
    with suppress(InputError):
        (low, high), *others = result.segments()
        if not others and np.isfinite([low, high]).all() and low <= best <= high:
            return f"{name} = {with_errors(best, (best - low, high - best))}"
    return f"{name} = {best:.4g}"


def _bands(ax: Any, x: Floats, observed: Floats | None, expected: Floats) -> float:
    """Draw the bands, unbounded ones far past the largest finite value, which is returned."""
    values = np.append(expected, [] if observed is None else observed)
    top = float(values[np.isfinite(values)].max(initial=0)) or 1.0
    ends = np.minimum(expected, 100 * top)
    ink = {"color": "black", "linewidth": 1.4 * pen(ax), "markersize": 4 * pen(ax)}
    if observed is not None:
        ax.plot(x, observed, "o-", label="Observed", zorder=3, **ink)
    ax.plot(x, expected[:, 2], "--", label="Expected", **ink)
    for n, fill in ((1, INNER_BAND), (2, OUTER_BAND)):
        label = rf"Expected $\pm{n}\sigma$"
        ax.fill_between(x, ends[:, 2 - n], ends[:, 2 + n], color=fill, label=label, zorder=1 / n)
    if x.size > 1:
        ax.set_xlim(x.min(), x.max())
    return top


def limit(result: Limit, *, ax: Any = None, **labels: Unpack[Labels]) -> Any:
    r"""Draw CLs against the signal strength, with its expected bands.

    Examples
    --------
    >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
    >>> model = hepgof.from_histograms(background, data, signal=signal)
    >>> ax = hepgof.plot.limit(hepgof.upper_limit(model))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('$\\mu$', '$\\mathrm{CL}_s$')
    """
    frame = Frame(ax, labels, result)
    ax = frame.ax
    _bands(ax, result.points, result.cls, result.expected_cls)
    found = f"{limit_text(result.expected[2], result.expected_errors[2])} expected"
    found = found if result.observed is None else limit_text(result.observed, result.observed_error)
    ax.axhline(
        1 - result.cl,
        color=colour(1),
        linewidth=1.4 * pen(ax),
        label=text(f"{100 * result.cl:.4g}% CL: {found}"),
    )
    ax.set_ylim(0, 1.02)
    return frame.finish(symbol(result.parameter), r"$\mathrm{CL}_s$", result.method)


def limits(
    result: MassScan,
    *,
    cross_section: AtMass = None,
    theory: AtMass = None,
    log: bool | None = None,
    ax: Any = None,
    **labels: Unpack[Labels],
) -> Any:
    r"""Draw the upper limit against the mass, with its expected bands.

    Parameters
    ----------
    cross_section
        That of a signal of strength 1, in picobarns; the limits are multiplied by it. A number,
        a function of the mass, or values by mass, whose logarithm is interpolated. For another
        unit, give a ``ylabel`` too.
    theory
        A prediction to draw, in the same forms. By default a `cross_section` that is no number.
    log
        Whether the axis is logarithmic; by default, if the expected limits and the theory span a
        factor of 10.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> def model_at(mass):
    ...     return hepgof.spectrum(data, background=PowerLaw(), signal=Gaussian(mass, 1.5))
    >>> ax = hepgof.plot.limits(hepgof.mass_scan(model_at, [120, 125, 130], toys=0))
    >>> ax.get_ylabel()
    '95% CL limit on $\\mu$'
    """
    if not any(result.limits):
        raise InputError("the mass scan holds no limits")
    frame = Frame(ax, labels, result)
    label = limit_bands(frame.ax, result.masses, result.limits, cross_section, theory, log)
    return frame.finish(result.label or HYPOTHESIS, label)


def limit_on(cl: float, quantity: str) -> Ready:
    """Name the axis of a limit on a `quantity` that is ready to be drawn."""
    return Ready(text(f"{100 * cl:.4g}% CL limit on ") + quantity)


def limit_bands(
    ax: Any,
    masses: Floats,
    found: Sequence[Limit | None],
    cross_section: AtMass,
    theory: AtMass,
    log: bool | None,
) -> str:
    """Draw limits against rising `masses`, choose the vertical scale and return its label."""
    factors = _at(masses, 1.0 if cross_section is None else cross_section, "cross_section")
    expected = factors[:, None] * [each.expected if each else [np.nan] * 5 for each in found]
    observed = factors * np.array([each and each.observed for each in found], dtype=np.float64)
    top = _bands(ax, masses, None if np.isnan(observed).all() else observed, expected)
    medians = expected[np.isfinite(expected[:, 2]), 2]
    if theory is None and (callable(cross_section) or isinstance(cross_section, Mapping)):
        theory = cross_section
    if theory is not None:
        curve = _at(masses, theory, "theory")
        ax.plot(masses, curve, color=colour(1), linewidth=1.8 * pen(ax), label="Theory")
        top, medians = max(top, curve.max()), np.append(medians, curve)
    if medians.max(initial=0) > 10 * medians.min(initial=np.inf) if log is None else log:
        ax.set_yscale("log")
        ax.set_ylim(top=1.5 * top)
    else:
        ax.set_ylim(0, 1.05 * top)
    first = next(filter(None, found))
    return limit_on(
        first.cl, symbol(first.parameter) if cross_section is None else r"$\sigma$ [pb]"
    )


def _at(masses: Floats, given: Any, name: str) -> Floats:
    """Return a positive quantity at each mass."""
    if isinstance(given, Mapping):
        known, values = as_floats([*given], name), as_floats([*given.values()], name)
        if not known.size or masses.min() < known.min() or masses.max() > known.max():
            raise InputError(f"{name} must cover the masses {masses.min():g} to {masses.max():g}")
    else:
        known = masses
        values = as_floats([given(x) if callable(given) else given for x in masses.tolist()], name)
    if values.shape != known.shape or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"{name} must be one positive number at each mass")
    order = np.argsort(known)
    between = np.exp(np.interp(masses, known[order], np.log(values[order])))
    return values if known is masses else np.asarray(between)


def local_pvalues(result: MassScan, *, ax: Any = None, **labels: Unpack[Labels]) -> Any:
    """Draw the local p-value against the mass; if blind, the one that a signal would give.

    Examples
    --------
    >>> data = hepgof.examples.diphoton()
    >>> def model_at(mass):
    ...     return hepgof.spectrum(data, background=PowerLaw(), signal=Gaussian(mass, 1.5))
    >>> result = hepgof.mass_scan(model_at, [120, 125, 130], toys=0, limits=False)
    >>> ax = hepgof.plot.local_pvalues(result)
    >>> ax.get_ylabel()
    'Local p-value'
    """
    label, pvalues, bounds = "Local", result.local_pvalues, result.local_is_bound
    if result.expected_z is not None and result.expected_is_bound is not None:
        label, bounds = "Expected with signal", result.expected_is_bound
        pvalues = special.ndtr(-result.expected_z)
    assert pvalues is not None
    ax, x, pvalues = (
        (frame := Frame(ax, labels, result)).ax,
        result.masses,
        np.maximum(pvalues, 1e-300),
    )
    ax.plot(
        x,
        pvalues,
        "o-",
        color="black",
        linewidth=1.4 * pen(ax),
        markersize=4 * pen(ax),
        label=label,
    )
    if bounds.any():
        ax.plot(x[bounds], pvalues[bounds], "v", color="black", markersize=9, label="Upper bound")
    lowest = float(np.nanmin(np.append(pvalues / 10, 5e-4)))
    for z in range(1, 9):
        if (level := special.ndtr(-z)) > lowest:
            ax.axhline(level, color=colour(1), linestyle=":", linewidth=pen(ax))
            place = ax.get_yaxis_transform()
            ax.text(
                1.01,
                level,
                rf"${z}\sigma$",
                color=colour(1),
                va="center",
                size="small",
                transform=place,
            )
    ax.set_yscale("log")
    ax.set_ylim(lowest, 1)
    z_global = z_text(result.global_z, result.global_is_bound, result.global_z_error)
    overall = result.method and f"Global {z_global}".replace("+-", r"$\pm$")
    ax.margins(x=0)
    # No p-value is above 1, so the legend goes below, away from the excess.
    side = "left" if x[np.nan_to_num(pvalues, nan=1).argmin()] > x.mean() else "right"
    style = {"frameon": True, "framealpha": 1, "edgecolor": "none", "alignment": "left"}
    ax.legend(
        title=overall, loc=f"lower {side}", title_fontsize=rcParams["legend.fontsize"], **style
    )
    return frame.finish(result.label or HYPOTHESIS, "Local p-value", full=True)
