"""What a user says about one contribution to the data."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import ArrayLike

from hepgof.axes import is_histogram
from hepgof.builders.pyhf.schema import validate
from hepgof.errors import InputError
from hepgof.expressions import Floating, Quantity, nominal
from hepgof.expressions.nodes import in_order
from hepgof.models.envelope import Envelope
from hepgof.models.factors.base import Factor
from hepgof.shapes import Shape


@dataclass(frozen=True, eq=False)
class Sample:
    """A histogram or a shape, with all that scales and varies it.

    It goes wherever a background, a prediction or a signal does, alone or in a list or a
    dictionary. It keeps the size that it states, and has a free yield only if it states none:
    a histogram states its counts, and a peak its ``events`` or its `scale`. Nuisances and
    parameters are shared by name with every other sample and channel.

    Parameters
    ----------
    source
        A histogram, a shape or an `Envelope`. A histogram with a category axis of
        ``nominal``, ``XUp`` and ``XDown`` (or ``X_up`` and ``X_down``) brings its
        variations with it; a pair that was never filled does not apply.
    scale
        A number, a `Floating` or an expression that multiplies it.
    modifiers
        pyhf modifier dictionaries.
    variations
        For each nuisance, the histograms ``(down, up)`` at one standard deviation, which
        act as pyhf's ``histosys``; or two factors, which act as its ``normsys``.
    covariance
        That of a histogram's bins, taken flat, on top of any variances that it stores.
        Each eigenvector is a Gaussian nuisance.

    Examples
    --------
    >>> edges, lumi = [0, 1, 2], Floating(1, error=0.02, name="lumi")
    >>> shifts = {"JES": (([95, 52], edges), ([105, 48], edges))}
    >>> top = hepgof.Sample(([100, 50], edges), scale=lumi, variations=shifts)
    >>> hepgof.from_histograms({"top": top}, ([104, 47], edges)).parameters
    ['JES', 'lumi']
    """

    source: Any
    _: KW_ONLY
    scale: Quantity = 1
    modifiers: Sequence[Mapping[str, Any] | Factor] = ()
    variations: Mapping[str, tuple[Any, Any]] | None = None
    covariance: ArrayLike | None = None

    def __post_init__(self) -> None:
        if isinstance(self.source, Sample) or is_collection(self.source):
            raise InputError("a Sample has one source: make a list or a dictionary of samples")
        nominal(self.scale, "the scale of a sample")
        object.__setattr__(self, "modifiers", read_modifiers(self.modifiers))
        if not isinstance(variations := self.variations or {}, Mapping):
            raise InputError("variations must map names to pairs, as in {'JES': (down, up)}")
        for name, pair in variations.items():
            if not (isinstance(name, str) and isinstance(pair, tuple | list) and len(pair) == 2):
                raise InputError(f"the variation {name!r} must be a name with a pair (down, up)")


class Bare(Sample):
    """A source that the user did not put into a `Sample`, and whose size is only a start."""


def is_scaled(sample: Sample) -> bool:
    """Say whether a number or a free parameter multiplies it. Nuisances only vary a size."""
    free = any(isinstance(x, Floating) and not x.error for x in in_order([sample.scale]))
    kinds = {each["type"] for each in sample.modifiers if isinstance(each, Mapping)}
    return free or "normfactor" in kinds or nominal(sample.scale, "the scale") != 1


def read_modifiers(modifiers: Any) -> tuple[Mapping[str, Any] | Factor, ...]:
    """Check pyhf modifier dictionaries, or one of them."""
    given = list(modifiers) if _is_list(modifiers) else [modifiers]
    listed = [{"data": None, **each} if isinstance(each, Mapping) else each for each in given]
    if stated := [each for each in listed if not isinstance(each, Factor)]:
        sample = {"name": "sample", "data": [0.0], "modifiers": stated}
        validate({"channels": [{"name": "channel", "samples": [sample]}]}, "model")
    if any(each["type"] == "lumi" for each in stated):
        raise InputError(
            "a lumi modifier has its width in a measurement: use a normsys, or "
            "scale=Floating(1, error=..., name='lumi')"
        )
    return tuple(listed)


def as_sample(source: Any) -> Sample:
    """Return a bare source as a sample."""
    return source if isinstance(source, Sample) else Bare(source)


def named_samples(samples: Any, default: str) -> dict[str, Sample]:
    """Name one sample, or a list or a dictionary of them. One alone is called `default`."""
    if not is_collection(samples):
        return {default: as_sample(samples)}
    if not (listed := [*(samples.values() if isinstance(samples, Mapping) else samples)]):
        raise InputError(f"the {default} is empty")
    listed = [as_sample(each) for each in listed]
    if isinstance(samples, Mapping):
        return dict(zip(map(str, samples), listed, strict=True))
    names = [_name(each.source) or f"{default} {i}" for i, each in enumerate(listed)]
    uses = Counter(names)
    unique = (f"{name} {i}" if uses[name] > 1 else name for i, name in enumerate(names))
    return dict(zip(unique, listed, strict=True))


def _name(source: Any) -> str | None:
    if isinstance(source, Shape | Envelope):
        return type(source).__name__
    return str(getattr(source, "name", None) or "") or None


def _is_list(source: Any) -> bool:
    return isinstance(source, Iterable) and not isinstance(source, Mapping | str)


def is_collection(source: Any) -> bool:
    """Tell a list of samples from a histogram, a ``(counts, edges)`` pair among them."""
    if isinstance(source, Mapping):
        return True
    if is_histogram(source) or not _is_list(source):
        return False
    if not isinstance(source, Sequence):
        return hasattr(source, "axes") or iter(source) is source  # A hist.Stack, or a generator.
    return all(
        isinstance(each, Sample | Shape | Envelope | type)
        or hasattr(each, "axes")
        or (isinstance(each, tuple | list) and len(each) in (2, 3) and _is_list(each[0]))
        for each in source
    )
