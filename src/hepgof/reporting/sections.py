"""What stands in each section of a report, and what is folded away."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from hepgof.errors import InputError
from hepgof.methods.fit import FitResult
from hepgof.methods.result import Result
from hepgof.methods.selection.envelope import EnvelopeSelection
from hepgof.plot.catalogue import figures_of
from hepgof.plot.channel_figures import MOST_CHANNELS
from hepgof.plot.drawing import Drawing, Options
from hepgof.reporting.checks import Finding
from hepgof.reporting.verdict import findings
from hepgof.tables import Table

MOST_ENVELOPES = 4
"""Of more envelopes than this, all are folded, and only so many are drawn."""

OF_THE_FIT = ("weighted sum", "members")
"""Figures that every scan of one model would repeat."""

QUESTIONS = {
    "BiasStudy": "If another function is the true one, is the result still right?",
    "Comparison": "Do the data prefer the second model to the first?",
    "Compatibility": "Do the channels agree on the value?",
    "ContourResult": "Which pairs of values do the data allow?",
    "EnvelopeSelection": "Which functions describe the background?",
    "FitResult": "What are the parameters after the fit, and how does it look in each channel?",
    "GofResult": "Would data from the fitted model look like these? A small p-value says no.",
    "HypothesisTest": "Do the data exclude this signal?",
    "Impacts": "Where does the uncertainty come from?",
    "Limit": "How large a signal is excluded?",
    "LimitTable": "Which of the signal models are excluded?",
    "MassScan": "Is there an excess at any mass?",
    "PeakFit": "Does the shape describe the simulated signal?",
    "Rejection": "Which measurements do not belong with the others?",
    "ScanResult": "Which values of the parameter do the data allow?",
    "Selection": "How many parameters does the function need?",
    "Significance": "How unlikely is the excess without a signal?",
    "SpuriousSignal": "How much signal does each function find where there is none?",
    "Validation": "Does a fit without a region predict its data?",
    "Yields": "How many events does each sample contribute?",
}


@dataclass
class Section:
    """One result in a report.

    Attributes
    ----------
    folded
        Whether it is one of many that are alike, and opens on a click.
    remark
        Which figures are left out.
    """

    title: str
    result: Result
    tables: list[Table]
    drawings: dict[str, Drawing]
    findings: list[Finding]
    folded: bool = False
    remark: str | None = None

    @property
    def question(self) -> str | None:
        """What the result answers."""
        return QUESTIONS.get(type(self.result).__name__)


def sections_of(results: Any, options: Options) -> list[Section]:
    """Return a section for each result, with nothing drawn or said twice."""
    listed: Any = [results] if isinstance(results, Result) else results
    named = isinstance(listed, Mapping)
    listed = list(listed.values() if named else listed)
    if not listed or not all(isinstance(each, Result) for each in listed):
        raise InputError("a report needs results, such as those of gof or scan")
    titles = _distinct(map(str, results) if named else (r.tables()[0].title for r in listed))
    sections = [
        Section(title, result, _tables(result), drawings, [*findings(result)])
        for title, result, drawings in zip(
            titles, listed, figures_of(listed, **options), strict=True
        )
    ]
    for test in sections:
        for fit in (s for s in sections if s.result is getattr(test.result, "fit", None)):
            _share(test, fit)
    _say_once(sections)
    _fold([each for each in sections if isinstance(each.result, EnvelopeSelection)])
    for each in sections:
        held = getattr(each.result, "fit", each.result)
        drawn = sum(title.startswith(("fit in ", "residuals in ")) for title in each.drawings)
        if isinstance(held, FitResult) and MOST_CHANNELS == drawn < len(held.channels):
            each.remark = f"Of {len(held.channels)} channels, the {drawn} that fit worst are drawn."
    _tell_apart(sections)
    return sections


def kind_of(title: str) -> str:
    """Return what the figures of a series share, such as "fit" of "fit in SR"."""
    return re.split(r" in | of | \(", title)[0]


def _distinct(titles: Iterable[str]) -> list[str]:
    seen: Counter[str] = Counter()
    found = []
    for title in titles:
        seen[title] += 1
        found.append(title + f" ({seen[title]})" * (seen[title] > 1))
    return found


def _tables(result: Result) -> list[Table]:
    parts = result.selections if isinstance(result, EnvelopeSelection) else {}
    return result.whole_tables() + [
        replace(table, title=f"{table.title} of {family}")
        for family, selection in parts.items()
        for table in selection.whole_tables()
    ]


def _tell_apart(sections: list[Section]) -> None:
    """Add the section to a title that tables or figures have in several."""
    tables = Counter(title for s in sections for title in {each.title for each in s.tables})
    figures = Counter(title for s in sections for title in s.drawings)

    def own(title: str, section: Section, counts: Counter[str]) -> str:
        return title + f" ({section.title})" * (counts[title] > 1)

    for s in sections:
        # A first table whose title the section's own begins with needs no other.
        titles = [own(each.title, s, tables) for each in s.tables]
        titles[:1] = [s.title] if s.title.startswith(s.tables[0].title) else titles[:1]
        s.tables = [replace(t, title=title) for t, title in zip(s.tables, titles, strict=True)]
        s.drawings = {own(title, s, figures): each for title, each in s.drawings.items()}


def _share(test: Section, fit: Section) -> None:
    """Show a fit in its own section only, as the test draws it: that knows where it fails."""
    kinds = {*map(kind_of, fit.drawings)}
    moved = {t: test.drawings.pop(t) for t in [*test.drawings] if kind_of(t) in kinds}
    kinds -= {*map(kind_of, moved)}
    fit.drawings = moved | {t: each for t, each in fit.drawings.items() if kind_of(t) in kinds}
    test.findings = [each for each in test.findings if each not in fit.findings]


def _say_once(sections: list[Section]) -> None:
    """Leave a concern about one model, or a figure of its fit, to the first section that has it."""
    said: set[tuple[str, Finding | str]] = set()
    for section in sections:
        model = section.result.provenance.model
        section.findings = [each for each in section.findings if (model, each) not in said]
        said |= {(model, each) for each in section.findings if each.kind == "look"}
        section.drawings = {t: x for t, x in section.drawings.items() if (model, t) not in said}
        said |= {(model, title) for title in section.drawings if kind_of(title) in OF_THE_FIT}


def _fold(envelopes: list[Section]) -> None:
    """Fold the envelopes of many categories, and draw first those that need a look."""
    if len(envelopes) > MOST_ENVELOPES:
        ranked = sorted(envelopes, key=lambda s: all(each.kind != "look" for each in s.findings))
        for i, section in enumerate(ranked):
            section.folded = True
            if i >= MOST_ENVELOPES:
                section.drawings = {}
                section.remark = (
                    f"Only {MOST_ENVELOPES} envelopes are drawn, first those that need a look."
                )
