"""The model, as its user sees it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hepgof.arrays import Bools, Floats, whole_number
from hepgof.errors import InputError
from hepgof.models.problem import Problem


class Model:
    """Parameters, the counts that they predict, and the data.

    Build one with `from_pyhf`, `from_histograms`, `spectrum`, `measurements`,
    `unbinned` or `combine`. A model never changes, and it can be pickled.

    Examples
    --------
    >>> hepgof.from_pyhf(hepgof.examples.workspace())
    <hepgof.Model: 2 channel(s), 24 bins, 28 parameters, poi='mu'>
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def __repr__(self) -> str:
        return (
            f"<hepgof.Model: {len(self.channels)} channel(s), {self._problem.bins} bins, "
            f"{len(self.parameters)} parameters, poi={self.poi!r}>"
        )

    @property
    def parameters(self) -> list[str]:
        """The names of the parameters; from pyhf, its ``par_names``.

        Examples
        --------
        >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
        >>> model = hepgof.from_histograms(background, data, signal=signal)
        >>> model.parameters
        ['mu']
        """
        return self._problem.parameters

    @property
    def pois(self) -> tuple[str, ...]:
        """The names of the parameters of interest.

        Examples
        --------
        >>> edges = [0, 1, 2]
        >>> signals = {"ggH": ([10, 2], edges), "VBF": ([1, 5], edges)}
        >>> hepgof.from_histograms(([50, 20], edges), ([61, 27], edges), signal=signals).pois
        ('mu_ggH', 'mu_VBF')
        """
        return self._problem.pois

    @property
    def poi(self) -> str | None:
        """The first parameter of interest, which methods take by default; or None.

        Examples
        --------
        >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
        >>> model = hepgof.from_histograms(background, data, signal=signal)
        >>> model.poi, hepgof.from_histograms(background, data).poi
        ('mu', None)
        """
        return self._problem.poi

    @property
    def channels(self) -> list[str]:
        """The names of the channels.

        Examples
        --------
        >>> hepgof.from_pyhf(hepgof.examples.workspace()).channels
        ['CR', 'SR']
        """
        return self._problem.channels

    @property
    def data(self) -> Floats:
        """The counts of all channels, then the auxiliary data. Blind bins hold 0.

        Examples
        --------
        >>> edges = [0, 1, 2, 3]
        >>> prediction, data = ([100, 100, 100], edges), ([95, 150, 100], edges)
        >>> hepgof.from_histograms(prediction, data, blind=(1, 2)).data.tolist()
        [95.0, 0.0, 100.0]
        """
        return self._problem.data

    @property
    def blind(self) -> Bools:
        """Which bins are blind.

        Examples
        --------
        >>> edges = [0, 1, 2, 3]
        >>> prediction, data = ([100, 100, 100], edges), ([95, 150, 100], edges)
        >>> hepgof.from_histograms(prediction, data, blind=(1, 2)).blind.tolist()
        [False, True, False]
        """
        return self._problem.blind

    @property
    def notes(self) -> tuple[str, ...]:
        """How the input was understood, for the headings of results.

        Examples
        --------
        >>> hepgof.from_histograms(hepgof.examples.coffea(), "data", signal="zprime").notes
        ('the prediction stores variances: each bin has a statistical nuisance',)
        """
        return self._problem.notes

    def fix(self, values: Mapping[str, float | str | None] | None) -> "Model":
        """Return the model with some parameters fixed, or released by a value of None.

        The name of a per-bin modifier stands for all its components. A fixed value
        may lie outside the parameter's bounds. The name of a datacard's group stands for its
        nuisances, other than those that are named too. The value ``"nominal"`` holds a
        constrained parameter, or each member of a group, at its starting value.

        Examples
        --------
        >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
        >>> model = hepgof.from_histograms(background, data, signal=signal)
        >>> round(hepgof.fit(model.fix({"mu": 0})).deviance, 1)
        8.2
        """
        return Model(self._problem.fix(values))

    def choose(self, choice: Any) -> "Model":
        """Return the model with envelopes fixed at one member.

        Parameters
        ----------
        choice
            A member's name or position, for every envelope; or a mapping from the
            envelopes' names to those, as in `FitResult.choice`.

        Examples
        --------
        >>> data = hepgof.examples.diphoton()
        >>> peak = Gaussian(125, 1.5, events=150)
        >>> background = hepgof.Envelope([PowerLaw(), Exponential()])
        >>> model = hepgof.spectrum(data, background=background, signal=peak)
        >>> round(hepgof.fit(model.choose("Exponential(1)")).deviance - hepgof.fit(model).deviance)
        34
        """
        return Model(self._problem.choose(choice))

    def with_data(self, data: ArrayLike) -> "Model":
        """Return the model with other data: the counts, with or without auxiliary data.

        Examples
        --------
        >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
        >>> model = hepgof.from_histograms(background, data, signal=signal)
        >>> round(hepgof.fit(model.with_data([120])).values["mu"], 2)
        2.0
        """
        return Model(self._problem.with_data(data))

    def expected(self, values: Mapping[str, float] | ArrayLike, *, choice: Any = None) -> Floats:
        """Return the expectation of `data` at the given parameter values.

        Examples
        --------
        >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
        >>> model = hepgof.from_histograms(background, data, signal=signal)
        >>> model.expected({"mu": 2}).tolist()
        [120.0]
        """
        problem = self._problem
        point = problem.point(values, choice)[None]
        return np.append(problem.objective.expected(point), problem.constraints.expected(point))

    def sample(
        self,
        values: Mapping[str, float] | ArrayLike,
        size: int,
        seed: int = 0,
        *,
        choice: Any = None,
    ) -> Floats:
        """Draw pseudo-data: counts, and the auxiliary data of parameters that float.

        Parameters
        ----------
        values
            The true parameter values, by name or in the order of `parameters`.
        size
            The number of datasets.
        seed
            Seeds a generator of its own; NumPy's global one is left alone.
        choice
            The true member of each envelope, as for `choose`.

        Returns
        -------
        numpy.ndarray
            Of shape ``(size, len(data))``. Blind bins hold 0.

        Examples
        --------
        >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
        >>> model = hepgof.from_histograms(background, data, signal=signal)
        >>> toys = model.sample({"mu": 2}, size=10_000)
        >>> toys.shape, round(float(toys.mean()))
        ((10000, 1), 120)
        """
        problem = self._problem
        point = problem.point(values, choice)[None]
        expected = problem.objective.expected(point)[0]
        bad = problem.counted & ~problem.blind & ~(expected >= 0)
        if bad.any():
            raise InputError(
                f"{problem.locate(int(bad.argmax()))} expects {expected[bad][0]:g} events"
            )
        size = whole_number(size, "size", 0, 2**30 // problem.data.size)
        rng = np.random.default_rng(whole_number(seed, "seed", 0, 2**63))
        return np.nan_to_num(problem.draw(rng, point, size, exact=True))

    def to_pyhf(self, choice: Any = None) -> tuple[Any, list[float]]:
        """Return a ``pyhf.Model`` with the same likelihood, and its data.

        Shapes enter through pyhf's custom-modifier hook, on its NumPy backend.
        Blind bins are left out.

        Parameters
        ----------
        choice
            The member to fix each envelope at, as for `choose`. Pass `FitResult.choice`
            for the best one.

        Examples
        --------
        >>> signal, background, data = ([10], [0, 1]), ([100], [0, 1]), ([130], [0, 1])
        >>> model = hepgof.from_histograms(background, data, signal=signal)
        >>> pdf, counts = model.to_pyhf()
        >>> pdf.expected_data([2.0]).tolist(), counts
        ([120.0], [130.0])
        """
        from hepgof.models.to_pyhf import export

        return export(self._problem.choose(choice))


def compiled(model: Model) -> Problem:
    """Return what the fitter reads of a model."""
    return model._problem
