"""How much signal does a background function find where there is none?"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Floats, require_counts
from hepgof.axes import Histogram, read_spectrum
from hepgof.builders.signal import POI, signal_events
from hepgof.builders.spectra import spectrum
from hepgof.errors import FitError, InputError
from hepgof.expressions import nominal
from hepgof.fitting.influence import count_response
from hepgof.fitting.minimise import Precision
from hepgof.fitting.observed import IMPOSSIBLE
from hepgof.fitting.search import profile
from hepgof.methods.fit import FitResult
from hepgof.methods.result import Provenance, Result, provenance, since
from hepgof.methods.search.hypotheses import RatioToys
from hepgof.methods.search.mass_scan import read_masses
from hepgof.models.envelope import Envelope
from hepgof.models.model import compiled
from hepgof.models.problem import Problem
from hepgof.shapes import Shape
from hepgof.shapes.peaks import Peak
from hepgof.tables import Table, failure_table, number, rounded
from hepgof.toys.runner import Running, check_toys


@dataclass(frozen=True, eq=False)
class SpuriousRow:
    """One candidate function. The arrays run over the masses, and count events.

    Attributes
    ----------
    parameters
        How many float; None if it cannot be laid on the template at all.
    yields
        The signal that is fitted to the template.
    errors
        Its statistical error in data of the template's size.
    template_errors
        Its error from the template's own statistics, or from the number of toys.
    allowed
        The largest size at which it passes.
    shape
        The candidate. Loading restores only built-in shapes.
    reason
        Why it could not be fitted at some mass, where the arrays hold NaN; or None.

    Examples
    --------
    >>> edges = np.linspace(100, 180, 81)
    >>> template = (-1e4 * np.diff((edges / 100) ** -3.5), edges)  # a power law
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> result = hepgof.spurious_signal(template, [Bernstein(1), PowerLaw()], signal=peak)
    >>> row = result.rows[1]
    >>> row.name, row.parameters, abs(row.spurious) < 1, row.passed
    ('PowerLaw(1)', 2, True, True)
    """

    name: str
    parameters: int | None
    yields: Floats
    errors: Floats
    template_errors: Floats
    allowed: Floats
    shape: Shape | None
    reason: str | None = field(default=None, metadata=since(2))

    derived = ("spurious", "passed")

    @property
    def spurious(self) -> float | None:
        """The largest absolute yield, for ``spurious=`` in `spectrum`; None if a fit failed."""
        return None if self.reason else float(abs(self.yields).max())

    @property
    def passed(self) -> bool:
        """Whether the yield is allowed at every mass."""
        return bool((abs(self.yields) < self.allowed).all())


@dataclass(frozen=True, eq=False, repr=False)
class SpuriousSignal(Result):
    """A spurious-signal test: one of `rows` for each candidate, across `masses`.

    Examples
    --------
    >>> edges = np.linspace(100, 180, 81)
    >>> template = (-1e4 * np.diff((edges / 100) ** -3.5), edges)  # a power law
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> result = hepgof.spurious_signal(template, [Bernstein(1), PowerLaw()], signal=peak)
    >>> result.chosen.name
    'PowerLaw(1)'
    """

    masses: Floats
    rows: tuple[SpuriousRow, ...]
    provenance: Provenance

    @property
    def chosen(self) -> SpuriousRow | None:
        """The passing candidate with the fewest parameters, then the least spurious signal."""
        passing = (row for row in self.rows if row.passed)
        return min(passing, key=lambda row: (row.parameters, abs(row.yields).max()), default=None)

    def tables(self) -> list[Table]:
        """Return the table of the candidates, each at the mass of its largest yield."""
        rows = []
        for row in self.rows:
            if row.reason:
                rows.append((row.name, number(row.parameters), *"-----", "not fitted"))
                continue
            i = abs(row.yields).argmax()
            error, own = row.errors[i], row.template_errors[i]
            # An Asimov template has no error of its own, and the allowed size sets the scale.
            scale = min(own or math.inf, row.allowed[i])
            verdict = "chosen" if row is self.chosen else "passes" if row.passed else "fails"
            cells = (
                rounded(row.yields[i], scale),
                rounded(own, own),
                rounded(error, error),
                number(row.allowed[i], 3),
            )
            rows.append((row.name, str(row.parameters), f"{self.masses[i]:g}", *cells, verdict))
        settings = self.provenance.settings
        heading = [
            f"{self.chosen.name} is chosen"
            if self.chosen
            else "no function passes, so none is chosen",
            f"allowed: {settings['of_error']:.0%} of the error in data or "
            f"{settings['of_signal']:.0%} of the signal, at every mass",
        ]
        columns = (
            "function",
            "parameters",
            "mass",
            "yield",
            "its error",
            "error in data",
            "allowed",
            "",
        )
        failures = {row.name: row.reason for row in self.rows if row.reason}
        table = Table("Spurious signal", columns, rows, heading, text_columns=(0, 7))
        return [table, failure_table(failures)] if failures else [table]


def spurious_signal(
    template: Any,
    candidates: Iterable[Shape] | Mapping[str, Shape],
    *,
    signal: Peak | Callable[[float], Any],
    masses: ArrayLike | None = None,
    events: float | None = None,
    of_error: float = 0.2,
    of_signal: float = 0.1,
    toys: int = 0,
    seed: int = 0,
    **running: Unpack[Running],
) -> SpuriousSignal:
    """Fit signal plus each candidate function to a template that holds no signal.

    The template is fitted as data would be, by the Poisson likelihood. This is the method
    of ATLAS (arXiv:1408.7084).

    Parameters
    ----------
    template
        A histogram, weighted or not; or the `fit` of a spectrum, whose background is then
        taken as Asimov data.
    candidates
        Background shapes. A dictionary names them.
    signal
        A peak, which is moved to each mass; or a function from a mass to a peak or a
        histogram. Its events are the expected signal.
    masses
        By default the peak's own mean alone.
    events
        The number of events in the data, to which the template is scaled.
    of_error, of_signal
        A function passes if at every mass its yield is below this share of the yield's
        statistical error in data, or this share of the expected signal.
    toys
        With toys, the yield is the mean over this many, drawn from the template.
    seed, **running
        As for `gof`.

    Examples
    --------
    >>> edges = np.linspace(100, 180, 81)
    >>> template = (-1e4 * np.diff((edges / 100) ** -3.5), edges)  # a power law
    >>> peak = Gaussian(125, 1.5, events=150)
    >>> result = hepgof.spurious_signal(template, [Bernstein(1), PowerLaw()], signal=peak)
    >>> [row.passed for row in result.rows]
    [False, True]
    """
    check_toys(toys, seed, running)
    counts, variances = _read_template(template, events)
    if masses is None and not isinstance(signal, Peak):
        raise InputError("a signal that is a function of the mass needs masses=")
    values = read_masses(nominal(signal.mean, "mean") if masses is None else masses)  # type: ignore[union-attr]
    signals = [signal.moved(m) if isinstance(signal, Peak) else signal(m) for m in values.tolist()]
    sizes = np.array([signal_events(each) for each in signals])
    rows, problems, refusals = [], [], []
    for name, shape in Envelope(candidates).members.items():
        try:
            own = [compiled(spectrum(counts, background=shape, signal=each)) for each in signals]
        except InputError as error:
            missing = np.full(values.size, np.nan)
            rows.append(
                SpuriousRow(name, None, missing, missing, missing, missing, shape, str(error))
            )
            refusals.append(error)
            continue
        problems += own
        found, reason = np.full((len(own), 3), np.nan), None
        for i, problem in enumerate(own):
            try:
                found[i] = _measure(problem, counts, variances, toys, seed, running)
            except FitError as error:
                reason = reason or f"at a mass of {values[i]:g}, {error}"
        yields, errors, template_errors = found.T * sizes
        allowed = np.maximum(of_error * errors, of_signal * sizes)
        parameters = int((own[0].support.free & ~own[0].constrained).sum()) - 1
        rows.append(
            SpuriousRow(name, parameters, yields, errors, template_errors, allowed, shape, reason)
        )
    if not problems:
        raise refusals[0]
    settings = {"of_error": of_error, "of_signal": of_signal, "toys": toys}
    record = provenance("spurious_signal", *problems, seed=seed if toys else None, **settings)
    return SpuriousSignal(values, tuple(rows), record)


def _read_template(template: Any, events: float | None) -> tuple[Histogram, Floats]:
    """Return the template as plain counts, and its own variances."""
    if isinstance(template, FitResult):
        if len(template.channels) != 1:
            raise InputError("the template must be the fit of a single spectrum")
        (channel,) = template.channels.values()
        values = channel.expected if channel.background is None else channel.background
        template = Histogram(values, channel.axes, np.zeros(values.size))
    source = read_spectrum(template, "the template")
    require_counts(source.values, "the template")
    if source.variances is None:
        raise InputError("the template's variances are unknown: fill it with Weight storage")
    if not source.values.any() or not (events is None or 0 < events < math.inf):
        raise InputError("the template, and the events that it is scaled to, must be above 0")
    scale = 1.0 if events is None else events / source.values.sum()
    return Histogram(
        scale * source.values, source.axes, scale * source.values
    ), scale**2 * source.variances


def _measure(
    problem: Problem, counts: Histogram, variances: Floats, toys: int, seed: int, running: Running
) -> tuple[float, float, float]:
    """Return the fitted strength, its error in data, and its error from the template."""
    best = profile(problem, problem.observed, problem.start[None], None, Precision(1e-10))
    if np.isinf(best.deviance[0]):
        raise FitError(IMPOSSIBLE)
    if not best.converged[0]:
        raise FitError("the fit to the template did not converge")
    point, column = best.values, problem.index[POI]
    error, response = count_response(problem, point, column)
    strength, variance = point[0, column], response**2 @ variances
    if toys:
        task = RatioToys(problem, column, point, np.empty(0), expected=counts.values)
        fitted = task.run(toys, seed, (), running).best
        strength, variance = fitted.mean(), variance + fitted.var() / fitted.size
    return float(strength), error, math.sqrt(variance)
