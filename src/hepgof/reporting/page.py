"""The report: one HTML file, with its figures and tables beside it."""

import base64
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from hepgof.destinations import fill_folder
from hepgof.errors import InputError
from hepgof.files import PathLike, write_file
from hepgof.methods.result import Result
from hepgof.methods.selection.envelope import EnvelopeSelection
from hepgof.plot.catalogue import figures, file_names, render
from hepgof.reporting.verdict import Finding, findings
from hepgof.tables import Table, printable


def report(
    results: Result | Iterable[Result] | Mapping[str, Result],
    path: PathLike,
    *,
    title: str = "hepgof report",
    style: str | None = None,
    command: str | None = None,
    concerns: Iterable[str] = (),
) -> Path:
    """Write results as one HTML file that needs nothing else, and return its path.

    It opens with a verdict and ends with the seeds, settings and versions. For the
    analysis note, a folder beside it (``NAME_files`` for ``NAME.html``) gets every figure
    as PDF and every table as LaTeX. Those of an earlier report are removed from it.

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

    Examples
    --------
    >>> model = hepgof.measurements([9.0, 10.0, 11.0, 10.0], errors=1)
    >>> hepgof.report([hepgof.fit(model)], "fit.html", title="The mean").name
    'fit.html'
    """
    named = _named(results)
    tables = [_tables(result) for _, result in named]
    drawings = [figures(result) for _, result in named]
    images = [
        {name: render(each, ("png", "pdf"), style) for name, each in d.items()} for d in drawings
    ]
    verdict = [Finding("look", text) for text in concerns]
    for name, result in named:
        prefix = f"{name}: " if isinstance(results, Mapping) else ""
        verdict += [each._replace(text=prefix + each.text) for each in findings(result)]
    sections = [
        {
            "title": name,
            "tables": [table.html() for table in own],
            "images": {n: base64.b64encode(png).decode() for n, (png, _) in drawn.items()},
            "provenance": result.provenance,
        }
        for (name, result), own, drawn in zip(named, tables, images, strict=True)
    ]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["printable"] = printable
    source = resources.files("hepgof.reporting").joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(source).render(
        title=title, verdict=verdict, sections=sections, command=command
    )

    path = Path(path)
    pdfs = [(name, "pdf", pdf) for drawn in images for name, (_, pdf) in drawn.items()]
    latex = [(table.title, "tex", table.latex().encode()) for own in tables for table in own]
    contents = {
        f"{stem}.{suffix}": content
        for files in (pdfs, latex)
        for stem, (_, suffix, content) in zip(file_names(f[0] for f in files), files, strict=True)
    }
    fill_folder(folder_of(path), contents)
    write_file(path, page.encode())
    return path


def folder_of(path: PathLike) -> Path:
    """Return the folder for the figures and tables of the report at `path`."""
    return Path(path).with_name(f"{Path(path).stem}_files")


def _named(results: Any) -> list[tuple[str, Result]]:
    listed = [results] if isinstance(results, Result) else results
    listed = list(listed.values() if isinstance(listed, Mapping) else listed)
    if not listed or not all(isinstance(each, Result) for each in listed):
        raise InputError("a report needs results, such as those of gof or scan")
    titles = results if isinstance(results, Mapping) else (r.tables()[0].title for r in listed)
    return list(zip(map(str, titles), listed, strict=True))


def _tables(result: Result) -> list[Table]:
    parts = result.selections.values() if isinstance(result, EnvelopeSelection) else ()
    return [table for each in (result, *parts) for table in each.tables()]
