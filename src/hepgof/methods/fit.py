"""What are the best parameters?"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from hepgof.arrays import Floats
from hepgof.builders.combine import ModelLike, as_problem
from hepgof.errors import InputError, unknown
from hepgof.fitting.minuit import Deviance, migrad
from hepgof.fitting.observed import MAX_CONFIRMED, ObservedFit, fit_observed
from hepgof.methods.asimov import ASIMOV_NOTES
from hepgof.methods.channel_fit import ChannelFit, channel_fits
from hepgof.methods.notes import at_bounds, describe
from hepgof.methods.parameter_rows import families, folded
from hepgof.methods.result import TRANSIENT, Deferred, Lazy, Provenance, Result, provenance, since
from hepgof.methods.uncertainties import Uncertainties
from hepgof.methods.yields.bands import Band, Bands
from hepgof.methods.yields.kept import Kept, keep, look_up
from hepgof.methods.yields.result import (
    Yield,
    Yields,
    first_yield,
    read_labels,
    read_window,
    sample_key,
    tabulate,
)
from hepgof.methods.yields.slopes import Summed, Whole
from hepgof.models.channel import Blind
from hepgof.models.problem import Problem
from hepgof.tables import Table, rounded
from hepgof.toys.runner import check_flags


@dataclass(frozen=True, eq=False, repr=False)
class FitResult(Lazy, Result):
    """A fit to the observed data.

    Attributes
    ----------
    values, errors
        By name; of an envelope's parameters, only those of the best member. A fixed parameter
        has an error of 0. Errors come from the curvature at the minimum, and are None where the
        likelihood is flat or has no parabola. With an envelope, that of the parameter of
        interest is half the width of the envelope at a rise of 1; the others take the best
        member as given. If parameters at their bounds leave no parabola, the other errors are
        those with them held. Use `scan` for an interval.
    covariance
        In the order of `values`, with the squares of the `errors` on its diagonal. NaN for a
        parameter without an error, and None for more than 5000 parameters. A large model
        computes both when they are first read.
    deviance
        Minus twice the log-likelihood over that of the saturated model, with every
        constraint and without the `penalty`. Unbinned events have no saturated model:
        a flat density stands in, and only differences mean anything.
    ndof
        The bins used (or events), minus the floating parameters without a constraint.
    choice
        The best member of each envelope, by channel; None without an envelope.
    constraints
        For each floating parameter with a constraint, its centre and width.
    notes
        What the parameter of interest did, and how the input was understood.
    at_bound
        The floating parameters that ended at one of their bounds, except factors that
        rest at 0 because their Poisson constraint counted nothing. Their `errors` are
        only a curvature, and tables leave them out.
    blind_background
        For each histogram with blind bins, the background in all of those together, and its
        error as in `yields`. The Poisson spread of the hidden count is not in it.
    prefit
        The `channels` at the nominal parameters. One with a free function for a background is
        left out, since only a fit says what that predicts.
    pois
        All the parameters of interest; `poi` is the first. Empty in a file of format 1.
    kept, kept_prefit
        What a saved file holds of `band` and `yields`.

    Examples
    --------
    >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
    >>> model = hepgof.from_histograms(background, data, signal=signal)
    >>> result = hepgof.fit(model)
    >>> round(result.values["mu"], 2), round(result.errors["mu"], 2), result.ndof
    (3.0, 1.14, 0)
    """

    values: dict[str, float]
    errors: Mapping[str, float | None]
    covariance: Floats | None
    deviance: float
    penalty: float
    ndof: int
    choice: dict[str, str] | None
    poi: str | None
    fixed: tuple[str, ...]
    constraints: dict[str, tuple[float, float]]
    channels: dict[str, ChannelFit]
    notes: tuple[str, ...]
    provenance: Provenance
    at_bound: tuple[str, ...] = field(default=(), metadata=since(2))
    blind_background: dict[str, Yield] = field(default_factory=dict, metadata=since(2))
    prefit: dict[str, ChannelFit] = field(default_factory=dict, metadata=since(2))
    pois: tuple[str, ...] = field(default=(), metadata=since(2))
    kept: Mapping[str, Kept] = field(default_factory=dict, metadata=since(2))
    kept_prefit: Mapping[str, Kept] = field(default_factory=dict, metadata=since(2))
    cost: Deviance | None = field(default=None, metadata=TRANSIENT)
    bands: Bands | None = field(default=None, metadata=TRANSIENT)

    @cached_property
    def minuit(self) -> Any:
        """An ``iminuit.Minuit`` at the minimum, for MINOS, contours or further fits.

        It has the analytic gradient but no Hessian, which Minuit would misread once a
        parameter is fixed, so its first use runs MIGRAD and HESSE. It is None if no
        parameter floats or more than 1000 do, and in a result that was loaded.
        """
        return migrad(self.cost.quoted(), strategy=1) if self.cost else None

    @property
    def pulls(self) -> dict[str, float]:
        """How far each constrained parameter is from its centre, in its constraint's widths."""
        return {
            n: (self.values[n] - centre) / width for n, (centre, width) in self.constraints.items()
        }

    @property
    def expected(self) -> dict[str, Any]:
        """The fitted prediction of each channel, as a ``hist.Hist``."""
        return {name: channel.histogram() for name, channel in self.channels.items()}

    def yields(
        self,
        window: Blind = None,
        *,
        prefit: bool = False,
        samples: Mapping[str, str] | None = None,
    ) -> Yields:
        """Return the events of each sample in each channel, with their errors.

        An error is half the width of the `band`, so it includes all correlations and the choice
        of member. The Poisson spread of the data around the prediction is not in it.

        Parameters
        ----------
        window
            The bins to sum, written as for ``blind=``: ``(low, high)`` takes every bin that it
            overlaps, and a mapping gives a window to each channel that is wanted.
        prefit
            Take the nominal parameters, with the widths of their constraints as errors.
        samples
            A label for any of the samples, as in `plot.stack`; it may hold mathematics for LaTeX.
            Those with the same label are added, with their correlations.

        Examples
        --------
        >>> peak = Gaussian(125, 1.5, events=150)
        >>> model = hepgof.spectrum(hepgof.examples.diphoton(), background=PowerLaw(), signal=peak)
        >>> events, error = hepgof.fit(model).yields((122, 128))["spectrum"]["background"]
        >>> round(error / events, 2)
        0.01
        """
        check_flags(prefit=prefit)
        live = self._live
        reason = (
            "the prediction rests on an empty bin, or the fit leaves it open"
            if live
            else "the fit has been loaded, or its model changed; fit again"
        )
        bins, band = read_window(window, self.channels), partial(self._band, live, prefit=prefit)
        heading = [note for note in self.notes if note in ASIMOV_NOTES]
        if self.poi in self.fixed and not prefit:
            heading.append(f"{self.poi} is fixed at {self.values[self.poi]:g}")
        labels = read_labels(samples, self.channels)
        return tabulate(self.channels, bins, band, labels, prefit, reason, heading, self.provenance)

    def band(
        self,
        weights: str | Mapping[str, Any],
        of: str = "total",
        *,
        prefit: bool = False,
        sigmas: float = 1,
    ) -> Band:
        """Return sums of predicted counts, each with the ends of its interval.

        The covariance is propagated linearly. With envelopes, the interval is the hull of those
        of all members, each shortened by what it pays. A loaded fit knows the intervals at 1 and 2
        `sigmas` of whole channels and, but for samples, of single bins. Others have NaN for ends.

        Parameters
        ----------
        weights
            A channel, for each of its bins. Or, by channel, a matrix with a column for each bin
            and a row for each sum; the channels add.
        of
            ``"total"``, ``"background"``, ``"signal"``, or the name of a sample. One that has such
            a name itself is ``"background (sample)"``, say.
        prefit
            As for `yields`.

        Examples
        --------
        >>> fitted = hepgof.fit(hepgof.measurements([9.0, 11.0], errors=2**0.5))
        >>> fitted.band("measurements", sigmas=2).high.round(2).tolist()
        [12.0, 12.0]
        """
        check_flags(prefit=prefit)
        if not 0 < sigmas < np.inf:
            raise InputError(f"sigmas must be above 0, not {sigmas!r}")
        if not (isinstance(weights, str | Mapping) and weights):
            raise InputError(
                f"give a channel, or a mapping from channels to weights, not {weights!r}"
            )
        names = [weights] if isinstance(weights, str) else [*weights]
        for name in (name for name in names if name not in self.channels):
            raise unknown("channel", name, self.channels)
        if isinstance(weights, str):
            weights = {weights: sparse.eye_array(self.channels[weights].expected.size)}
        known: dict[str, str | Whole] = {
            sample_key(sample, [each.value for each in Whole]): sample
            for name in names
            for sample in self.channels[name].samples or ()
        } | {each.value: each for each in Whole}
        if of not in known:
            raise unknown("sample", of, known)
        return self._band(self._live, weights, known[of], prefit, sigmas)

    @property
    def _live(self) -> Bands | None:
        return self.bands if self.bands and self.bands.current else None

    def _band(
        self,
        live: Bands | None,
        weights: Mapping[str, Any],
        what: Summed,
        prefit: bool = False,
        sigmas: float = 1,
    ) -> Band:
        matrices = {n: self.channels[n].read_weights(each, n) for n, each in weights.items()}
        if len({each.shape[0] for each in matrices.values()}) > 1:
            raise InputError("the weights of all channels must have the same number of rows")
        if live:
            return live(matrices, what, prefit, sigmas)
        channels, kept = (self.prefit, self.kept_prefit) if prefit else (self.channels, self.kept)
        plain = what is Whole.BACKGROUND and self.poi is None
        return look_up(channels, kept, matrices, Whole.TOTAL if plain else what, sigmas)

    def tables(self) -> list[Table]:
        """Return the table of the parameters, and that of the background in any blind bins.

        Those of single bins, if many, have a row for each kind, and their own only if they are
        pulled by over two sigma or rest at a bound.
        """
        return self._tables(whole=False)

    def whole_tables(self) -> list[Table]:
        """Return the `tables` with every parameter, and those of single bins last."""
        return self._tables(whole=True)

    def _tables(self, *, whole: bool) -> list[Table]:
        words = dict.fromkeys(self.at_bound, "at bound") | dict.fromkeys(self.fixed, "fixed")
        errors, kinds = self.errors, families(self.values)
        each = {
            n: (n, rounded(value, errors[n]), words.get(n) or rounded(errors[n], errors[n]))
            for n, value in self.values.items()
        }
        state = self.values, self.pulls, {*self.fixed}, {*self.at_bound}
        last: list[Sequence[str]] = []
        for family, names in kinds.items():
            own = {name: each.pop(name) for name in names}
            last += own.values() if whole else folded(family, own, *state)
        rows = [*each.values(), *last]
        heading = [f"deviance {self.deviance:.3f} for {self.ndof} degrees of freedom", *self.notes]
        notes = ["A dash: the likelihood is flat, or not parabolic there."] * any(
            row[2] == "-" for row in rows
        )
        if len(rows) < len(self.values):
            notes.append("*: the parameters of single bins; whole_tables() and --table list each.")
        columns = "parameter", "value", "error"
        table = Table("Fit", columns, rows, heading, notes, rules=[len(each)])
        return [table, self._blind_table()] if self.blind_background else [table]

    def _blind_table(self) -> Table:
        rows = [
            (name, str(self.channels[name].blind.sum()), rounded(x, error), rounded(error, error))
            for name, (x, error) in self.blind_background.items()
        ]
        notes = ["A dash: the prediction rests on an empty bin, or the fit leaves it open."] * any(
            error is None for _, error in self.blind_background.values()
        )
        columns = ("channel", "bins", "background", "error")
        return Table("Predicted in the blind bins", columns, rows, notes=notes)


def fit(
    model: ModelLike,
    data: Any = None,
    *,
    fixed: Mapping[str, float | str | None] | None = None,
    blind: Blind = None,
    minimizer: str = "batched",
) -> FitResult:
    """Fit a model by maximum likelihood, profiling the choice in every envelope.

    hepgof's own Newton method, with analytic derivatives, finds the minimum and
    hepgof inverts the Hessian for the errors. iminuit only checks: with up to 200 floating
    parameters MIGRAD starts at that minimum, and the fit resumes if it finds a lower one.
    It also takes over a fit that does not converge. HESSE runs only in `FitResult.minuit`.

    Parameters
    ----------
    model
        A `Model`, a pyhf workspace, a ``pyhf.Model``, or a predicted histogram.
    data
        The data of a ``pyhf.Model`` or a histogram; otherwise, data in place of the
        model's own.
    fixed
        Parameters to fix, by name. A value of None lets a fixed one float.
    blind
        Bins that are never read, written as for `from_pyhf`. If they hold most of the
        signal, its strength is held at 0.
    minimizer
        ``"minuit"`` leaves the whole minimisation to MIGRAD, as a cross-check.

    Raises
    ------
    FitError
        If no minimum is found.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 11.0], errors=2**0.5)
    >>> [round(error, 3) for error in hepgof.fit(model).errors.values()]
    [1.0]
    """
    problem = as_problem(model, data, fixed, blind=blind)
    return summarise(problem, fit_observed(problem, minimizer), minimizer)


def summarise(
    problem: Problem,
    record: ObservedFit,
    minimizer: str = "batched",
    widths: Mapping[str, float | None] | None = None,
) -> FitResult:
    """Describe the fit to a model's observed data, given any `envelope_error` that is known."""
    point, active = record.point, problem.active(record.point).nonzero()[0]
    names, free = [problem.specs[i].name for i in active], problem.support.free[active]
    spread = Uncertainties(problem, record, widths or {})
    constraints = problem.constraints
    floating = np.isin(constraints.columns, active[free])
    priors = zip(
        constraints.columns[floating],
        constraints.centres[floating].tolist(),
        constraints.widths[floating].tolist(),
        strict=True,
    )

    def later(compute: Callable[[], Any]) -> Any:
        # A small model may hold a user's function, which can have changed by the time we ask.
        return Deferred(compute) if problem.large or active.size > MAX_CONFIRMED else compute()

    def deferred(compute: Callable[..., Any], *arguments: Any) -> Any:
        return Deferred(partial(compute, bands, *arguments))

    channels = channel_fits(problem, point)
    bands = Bands(problem, record, spread, [each.expected for each in channels.values()])
    return FitResult(
        values=dict(zip(names, problem.quoted(point)[active].tolist(), strict=True)),
        errors=later(spread.errors),
        covariance=later(spread.matrix),
        deviance=float(record.best.deviance[0]),
        penalty=float(record.best.penalty[0]),
        ndof=problem.ndof(point),
        choice=problem.picks(point),
        poi=problem.poi,
        pois=tuple(problem.pois),
        fixed=tuple(name for name, moves in zip(names, free, strict=True) if not moves),
        constraints={problem.specs[i].name: (centre, width) for i, centre, width in priors},
        channels=channels,
        notes=later(partial(_notes, problem, point, spread)),
        at_bound=at_bounds(problem, point),
        blind_background=deferred(_blind_backgrounds, channels),
        prefit=deferred(_prefit),
        kept=deferred(keep, False),
        kept_prefit=deferred(keep, True),
        provenance=provenance("fit", problem, minimizer=minimizer),
        cost=record.cost,
        bands=bands,
    )


def _blind_backgrounds(bands: Bands, channels: Mapping[str, ChannelFit]) -> dict[str, Yield]:
    found: dict[str, Yield] = {}
    for name, each in channels.items():
        if each.blind.any() and each.positions is None:
            weights = {name: each.read_weights(each.blind, name)}
            found[name] = (
                first_yield(bands(weights, Whole.BACKGROUND, prefit=False))
                if bands.current
                else (float(each.counts(Whole.BACKGROUND) @ each.blind), None)
            )
    return found


def _prefit(bands: Bands) -> dict[str, ChannelFit]:
    problem, before = bands.problem, bands.before
    names = [p.name for p in problem.parts if np.isfinite(before.of(p, Whole.TOTAL).values).all()]
    channels = channel_fits(problem, before.point) if names and bands.current else {}
    return {name: each for name, each in channels.items() if name in names}


def _notes(problem: Problem, point: Floats, spread: Uncertainties) -> tuple[str, ...]:
    return *describe(problem, point, spread.errors()), *spread.remarks()
