"""The model of pass and fail histograms that a command's options describe."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import hepgof
from hepgof.axes import Histogram
from hepgof.builders.transfer import FAIL, PASS
from hepgof.cli.arguments import read_family, read_shape, read_signals
from hepgof.cli.job import Job, one_or_named
from hepgof.cli.samples import NONE, named_samples, varied
from hepgof.cli.sources import is_model, read_source
from hepgof.errors import InputError


def take_job(options: dict[str, Any], **further: Any) -> Job:
    """Take the input options out of a command's `options`."""
    common = {f.name: options.pop(f.name) for f in fields(Job) if f.name in options}
    own = {f.name: options.pop(f.name) for f in fields(TransferJob) if f.name in options}
    if own.get("fail") is not None:
        return TransferJob(**common, **own, **further)
    if any(own.values()):
        raise InputError("--known, --fail-signal, --valid and --coordinate(-range) need --fail")
    return Job(**common, **further)


@dataclass
class TransferJob(Job):
    """A job whose inputs are pass regions. Its backgrounds and families are transfer factors.

    Attributes
    ----------
    fail
        A histogram, or the name of one of the inputs' categories.
    """

    fail: str = FAIL
    known: Sequence[tuple[str, str]] = ()
    fail_signals: Sequence[str] = ()
    valid: str | None = None
    coordinates: Sequence[str] = ()
    ranges: Sequence[tuple[float, float]] = ()

    @cached_property
    def _categories(self) -> dict[str, Histogram]:
        if self.predictions:
            raise InputError("with --fail, give a prediction as --known PASS FAIL")
        return self._read_histograms()

    @cached_property
    def histograms(self) -> dict[str, Histogram]:
        """The data of each pass region. A single histogram without a name is called ``pass``."""
        if len(self._categories) == 1 and None in self.sources[0]:
            return {self._named[0][0] or PASS: next(iter(self._categories.values()))}
        return {name: each for name, each in self._categories.items() if name != self.fail}

    def _in_fail(self, phrase: str) -> Any:
        return self.piece(phrase, self.fail if self.fail in self._categories else FAIL)

    @property
    def samples(self) -> dict[str, tuple[str, ...]]:
        """The pass and the fail histogram of each known background, by its name."""
        return named_samples(self.known, "--known")

    @cached_property
    def _builder(self) -> Callable[..., Any]:
        """`transfer_factor`, with all but the factor and the signal."""
        passing, failing = (
            {name: own[i] for name, own in self.samples.items() if own[i] != NONE} for i in (0, 1)
        )
        for phrase in passing.values():
            self._require_regions(phrase, "--known", "")
        for phrase, *others in read_signals(self.signals, "--signal").values():
            if not others:
                self._require_regions(phrase, "--signal", ", or the option once for each")

        def known(phrases: Mapping[str, str], read: Callable[[str], Any]) -> Any:
            return (
                varied({name: read(each) for name, each in phrases.items()}, self.factors) or None
            )

        in_pass = {r: known(passing, partial(self.piece, category=r)) for r in self.histograms}
        in_fail = known(failing, self._in_fail)
        return partial(
            hepgof.transfer_factor,
            self.histograms,
            self._categories.get(self.fail) or self._histogram(self.fail, "--fail"),
            coordinates=[self._histogram(c, "--coordinate").values for c in self.coordinates]
            or None,
            ranges=self.ranges or None,
            background=(in_pass, in_fail),
            valid=self._histogram(self.valid, "--valid").values if self.valid else None,
            blind=self.blind,
        )

    def _require_regions(self, phrase: str, option: str, other_way: str) -> None:
        """Refuse one histogram for several pass regions, which share no events."""
        first, *others = self.histograms
        if others and isinstance(self.piece(phrase, first), Histogram):
            source: Any = read_source(phrase)
            if None in source:
                raise InputError(
                    f"{option} {phrase} is one histogram, and would count in each of the pass "
                    f"regions {', '.join(self.histograms)}: give one that has them as "
                    f"categories{other_way}"
                )

    def _histogram(self, phrase: str, option: str) -> Histogram:
        if phrase.isidentifier() or not isinstance(found := self._in_fail(phrase), Histogram):
            categories = ", ".join(self._categories)
            raise InputError(f"{option} {phrase} names no histogram; the inputs hold: {categories}")
        return found

    @cached_property
    def _signal_in_fail(self) -> Any:
        """The one that was given, or else the fail category of the signal's histogram."""
        in_pass, found = read_signals(self.signals, "--signal"), {}
        for mode, (phrase, *others) in read_signals(self.fail_signals, "--fail-signal").items():
            if others or (in_pass and mode not in in_pass):
                raise InputError("give --fail-signal at most once for each --signal, by its name")
            found[mode] = self._in_fail(phrase)
        for mode, phrases in in_pass.items():
            for phrase in phrases:
                source = {} if read_shape(phrase, self.sqrt_s) else read_source(phrase)
                if not is_model(source) and {self.fail, FAIL} & {*source}:  # type: ignore[misc]
                    found.setdefault(mode, self._in_fail(phrase))
        return one_or_named(found)

    def _with(self, factor: Any, signals: Mapping[str, Any] | None = None) -> Any:
        in_pass = {r: varied(own, self.factors) for r, own in (signals or self.signal_of).items()}
        in_fail = varied(self._signal_in_fail, self.factors)
        return self._builder(factor=factor, signal=(in_pass, in_fail))

    @property
    def searches(self) -> list[str]:
        """One search for an order serves all pass regions."""
        return [", ".join(self.histograms)]

    def family_functions(self, name: str) -> dict[str, Callable[..., Any]]:
        """Return the families to try."""
        return dict(read_family(each, self.sqrt_s) for each in self.families or ["Polynomial"])

    def subject(self, name: str) -> Any:
        """Return the function that builds the model from a factor."""
        return self._with

    def selection_options(self, name: str) -> dict[str, Any]:
        """Return the arguments for choosing the orders."""
        axes = next(iter(self._categories.values())).axes
        own = {"dimensions": len(self.coordinates or axes), "rule": self.rule or "wilks"}
        return own | self.toy_options | self.selection_toys

    def model(self, signals: Mapping[str, Any] | None = None) -> Any:
        """Return the model, with other `signals` in the pass regions if they are given."""
        return self._with(self.background(self.searches[0]), signals)
