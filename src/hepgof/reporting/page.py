"""The report: one HTML file, with its figures and tables beside it."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple, TypeVar

import jinja2

from hepgof.destinations import fill_folder
from hepgof.errors import FitError, InputError
from hepgof.files import PathLike, write_file
from hepgof.methods.result import Result
from hepgof.plot.binning import Rebin
from hepgof.plot.catalogue import file_names, read_style, render
from hepgof.plot.drawing import Options
from hepgof.reporting.checks import Finding
from hepgof.reporting.sections import Section, kind_of, sections_of
from hepgof.reporting.verdict import preamble
from hepgof.tables import Table, printable


def report(
    results: Result | Iterable[Result] | Mapping[str, Result],
    path: PathLike,
    *,
    title: str = "hepgof report",
    style: str | None = None,
    command: str | None = None,
    concerns: Iterable[str] = (),
    experiment: str | None = None,
    status: str | None = None,
    lumi: float | str | None = None,
    energy: float | str | None = None,
    unit: str | None = None,
    xlabel: str | None = None,
    rebin: Rebin = None,
    samples: Mapping[str, str] | None = None,
) -> Path:
    """Write results as one HTML file that needs nothing else, and return its path.

    It opens with a verdict and ends with the seeds, settings and versions. Long tables and
    series of figures are folded. For the analysis note, a folder beside it (``NAME_files`` for
    ``NAME.html``) gets every figure as PDF, and every table as LaTeX and CSV.
    Those of an earlier report are removed from it.

    Parameters
    ----------
    results
        One result or several. A dictionary gives the titles of their sections.
    style
        The name of an mplhep style, such as ``"CMS"`` or ``"ATLAS"``.
    command
        The call that reproduces the results, to be printed at the end.
    concerns
        Further lines for the verdict, on what needs a look.
    experiment, status, lumi, energy, unit, xlabel, rebin, samples
        For the figures, as in `plot.figures`.

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 10.0, 11.0, 10.0], errors=1)
    >>> hepgof.report([hepgof.fit(model)], "fit.html", title="The mean").name
    'fit.html'
    """
    read_style(style)
    options: Options = {"experiment": experiment, "status": status, "lumi": lumi, "energy": energy}
    options |= {"unit": unit, "xlabel": xlabel, "rebin": rebin, "samples": samples}
    sections = sections_of(results, options)
    tables = [section.tables for section in sections]
    numbers = count(1)
    figures = [_draw(section, style, numbers) for section in sections]
    files = _files(tables, figures)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"printable": printable, "series": _series}
    source = resources.files("hepgof.reporting").joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(source).render(
        title=title,
        preamble=preamble(section.result for section in sections),
        concerns=[*concerns],
        sections=[*zip(sections, tables, figures, strict=True)],
        command=command,
        records=[section.result.provenance for section in sections],
        folder=folder_of(path).name,
    )
    fill_folder(folder_of(path), files)
    write_file(path, page.encode())
    return Path(path)


def folder_of(path: PathLike) -> Path:
    """Return the folder for the figures and tables of the report at `path`."""
    return Path(path).with_name(f"{Path(path).stem}_files")


class _Figure(NamedTuple):
    title: str
    caption: str
    image: str
    pdf: bytes
    number: int = 0


Titled = TypeVar("Titled", _Figure, Table)


def _draw(section: Section, style: str | None, numbers: Iterator[int]) -> list[_Figure]:
    """Draw a section's figures. One that cannot be drawn becomes a line of the verdict."""
    drawn = []
    for title, drawing in section.drawings.items():
        try:
            png, pdf = render(drawing, ("png", "pdf"), style)
        except (InputError, FitError) as error:
            section.findings.append(Finding("look", f"The figure {title!r} is missing: {error}."))
        else:
            drawn.append(_Figure(title, drawing.caption, base64.b64encode(png).decode(), pdf))
    return [figure._replace(number=next(numbers)) for series in _series(drawn) for figure in series]


def _series(items: Iterable[Titled]) -> list[list[Titled]]:
    """Put together the figures or tables that show the same for different channels or tests."""
    found: dict[str, list[Titled]] = {}
    for item in items:
        found.setdefault(kind_of(item.title), []).append(item)
    return list(found.values())


def _files(tables: list[list[Table]], figures: list[list[_Figure]]) -> dict[str, bytes]:
    """Return the contents of the folder, numbered as on the page."""
    drawn, listed = [*chain(*figures)], [*chain(*tables)]
    stems = file_names(figure.title for figure in drawn)
    files = {f"{stem}.pdf": figure.pdf for stem, figure in zip(stems, drawn, strict=True)}
    for stem, table in zip(file_names(each.title for each in listed), listed, strict=True):
        files[f"{stem}.tex"] = table.latex().encode()
        files |= {f"{stem}.csv": table.csv().encode()} if table.rows else {}
    return files
