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
from hepgof.expressions import Floating, nominal
from hepgof.fitting.influence import count_response
from hepgof.fitting.minimise import Precision
from hepgof.fitting.observed import IMPOSSIBLE
from hepgof.fitting.search import Profile, profile
from hepgof.methods.fit import FitResult
from hepgof.methods.result import Provenance, Result, provenance, since
from hepgof.methods.search.hypotheses import RatioToys
from hepgof.methods.search.mass_scan import read_masses
from hepgof.models.envelope import Envelope
from hepgof.models.fingerprint import fingerprint
from hepgof.models.model import compiled
from hepgof.models.problem import Problem
from hepgof.shapes import Shape
from hepgof.shapes.peaks import Peak
from hepgof.tables import Table, failure_table, number, rounded
from hepgof.toys.runner import Running, check_toys

MASS = "signal mass"
UNSETTLED = "the fit to the template did not converge"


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

    Its `label` is that of the template's axis.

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
    label: str = field(default="", metadata=since(2))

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
    signals = signal if isinstance(signal, Peak) else [signal(m) for m in values.tolist()]
    events_of = [signal_events(each) for each in signals] if isinstance(signals, list) else None
    sizes = np.full(values.size, events_of or signal_events(signal))
    rows, problems, refusals = [], [], []
    for name, shape in Envelope(candidates).members.items():
        try:
            batches = _batches(counts, shape, signals, values)
        except InputError as error:
            missing = np.full(values.size, np.nan)
            rows.append(
                SpuriousRow(name, None, missing, missing, missing, missing, shape, str(error))
            )
            refusals.append(error)
            continue
        found, reasons = np.empty((0, 3)), []
        for problem, starts in batches:
            problems.append(problem)
            best, measured = _measure(problem, starts, variances)
            for i, mass in enumerate(values[len(found) :][: len(starts)]):
                try:
                    if np.isnan(measured[i, 0]):
                        raise FitError(IMPOSSIBLE if np.isinf(best.deviance[i]) else UNSETTLED)
                    if toys:
                        truth, column = best.values[i : i + 1], problem.index[POI]
                        task = RatioToys(problem, column, truth, np.empty(0), None, counts.values)
                        _by_toys(task, measured[i], toys, seed, running)
                except FitError as error:
                    measured[i] = np.nan
                    reasons.append(f"at a mass of {mass:g}, {error}")
            found = np.vstack([found, measured])
        yields, errors, template_errors = np.array([*found.T[:2], found[:, 2] ** 0.5]) * sizes
        reason = reasons[0] if reasons else None
        allowed = np.maximum(of_error * errors, of_signal * sizes)
        parameters = int((problem.support.free & ~problem.constrained).sum()) - 1
        rows.append(
            SpuriousRow(name, parameters, yields, errors, template_errors, allowed, shape, reason)
        )
    if not problems:
        raise refusals[0]
    settings: dict[str, Any] = {"of_error": of_error, "of_signal": of_signal, "toys": toys}
    settings["masses"] = fingerprint(values)
    record = provenance("spurious_signal", *problems, seed=seed if toys else None, **settings)
    return SpuriousSignal(values, tuple(rows), record, counts.axes[0].label)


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


def _batches(
    counts: Histogram, background: Shape, signal: Any, masses: Floats
) -> list[tuple[Problem, Floats]]:
    """Return models with a start for each mass: one for all, if the signal is a peak that moves.

    Any other `signal` is a list, with an entry for each mass.
    """

    def build(signal: Any) -> Problem:
        return compiled(spectrum(counts, background=background, signal=signal))

    if not isinstance(signal, Peak):
        return [(each, each.start[None]) for each in map(build, signal)]
    # Built at the outermost mass, a peak that leaves the range is refused.
    outermost = masses[abs(masses - counts.axes[0].edges[[0, -1]].mean()).argmax()]
    problem = build(signal.moved(Floating(outermost, name=MASS))).fix({MASS: outermost})
    starts = np.tile(problem.start, (masses.size, 1))
    starts[:, problem.index[MASS]] = masses
    return [(problem, starts[i : i + problem.block]) for i in range(0, masses.size, problem.block)]


def _measure(problem: Problem, starts: Floats, variances: Floats) -> tuple[Profile, Floats]:
    """Fit from each start; return also the strength, its error in data, and its own variance."""
    best = profile(problem, problem.observed, starts, None, Precision(1e-10))
    column, found = problem.index[POI], np.full((len(starts), 3), np.nan)
    if (good := best.converged & np.isfinite(best.deviance)).any():
        errors, response = count_response(problem, best.values[good], column)
        found[good] = np.column_stack([best.values[good, column], errors, response**2 @ variances])
    return best, found


def _by_toys(task: RatioToys, found: Floats, toys: int, seed: int, running: Running) -> None:
    """Replace the strength that was `found` by its mean over toys, and add that one's variance."""
    fitted = task.run(toys, seed, (), running).best
    found[0] = fitted.mean()
    found[2] += fitted.var() / fitted.size
