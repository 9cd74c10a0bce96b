"""The commands that run a whole chain of methods."""

import shlex
import sys
from collections.abc import Callable
from typing import Any

import click

import hepgof
from hepgof.cli import options
from hepgof.cli.output import check_report, files_in, show, take_look, toy_options
from hepgof.errors import FitError, InputError

TOYS = 2000
"""For the goodness of fit and the bias, as in their own functions."""


@click.command()
@options.model
@options.toys(None, f"Number of toys.  [default: {TOYS}; for an order, until it is decided]")
@click.option("-o", "--output", default="report.html", metavar="FILE", help="The HTML file.")
@click.option("--title", help="The heading.  [default: the inputs]")
@options.look
def report(output: str, title: str | None, toys: int | None, **given: Any) -> None:
    """Run all that applies to the input, and write one HTML file.

    Its figures (PDF) and tables (LaTeX) go into a folder beside it.
    """
    from hepgof.cli.transfer import take_job

    check_report(output, files_in(given))
    style, labels = take_look(given)
    with toy_options(given) as running:
        seeded = {"toys": toys, "seed": running["seed"]}
        fixed = {"toys": TOYS if toys is None else toys}
        job = take_job(given, toy_options=running | fixed, selection_toys=seeded)
        results, concerns = _review(job, running)
    try:
        hepgof.report(
            results,
            output,
            title=title or ", ".join(job.inputs),
            style=style,
            command=shlex.join(["hepgof", *sys.argv[1:]]),
            concerns=concerns,
            **labels,
        )
    except InputError:
        # The results may have taken hours.
        for result in results.values():
            show(result)
        raise
    click.echo(f"Wrote {click.format_filename(output)}")


def _review(job: Any, running: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the results by section, and what could not be done."""
    results = {f"Envelope of {name}": each for name, each in job.selections.items()}
    if not all(each.members for each in results.values()):
        return results, ["Without a background that describes the data, nothing further was run."]
    model, concerns = job.model(), []
    results["Goodness of fit"] = hepgof.gof(model, fixed=job.fixed, **job.toy_options)

    def attempt(section: str, method: Callable[..., Any], **settings: Any) -> None:
        try:
            results[section] = method(model, fixed=job.fixed, **settings)
        except (FitError, InputError) as error:
            concerns.append(f"{section} could not be found: {error}.")

    if model.poi is None or model.poi in job.fixed:
        return results, concerns
    if not job.is_model:
        attempt(
            "Bias", hepgof.bias_study, **job.toy_options | {"toys": max(job.toy_options["toys"], 2)}
        )
        if not model.blind.any():
            attempt("Interval", hepgof.scan, **running)
    if not job.is_model or model.blind.any():
        attempt("Significance", hepgof.significance, **running)
        attempt("Limit", hepgof.upper_limit, **running)
    return results, concerns


@click.command()
@click.option(
    "--write",
    "folder",
    metavar="FOLDER",
    help="Also write the inputs and a datacard here, to try other commands on.",
)
def demo(folder: str | None) -> None:
    """Run the main chain on small generated examples."""
    from hepgof import examples
    from hepgof.shapes import Bernstein, Exponential, Gaussian, PowerLaw

    workspace, spectrum = examples.workspace(), examples.diphoton()
    if folder:
        _write_examples(folder, workspace, spectrum)
        examples.datacard(folder)
    click.secho("1. Does a pyhf model without its signal describe the data?\n", fg="blue")
    show(hepgof.gof(workspace, fixed={"mu": 0}))
    click.secho(
        "2. Which functions describe a diphoton spectrum, with its peak blind?\n", fg="blue"
    )
    chosen = hepgof.build_envelope(
        spectrum, [Bernstein, Exponential, PowerLaw], blind=(120, 130), toys=300
    )
    show(chosen.selections["Bernstein"])
    show(chosen)
    click.secho("3. How large is the signal, with the choice of function profiled?\n", fg="blue")
    signal = Gaussian(125, 1.5, events=150)
    show(hepgof.scan(hepgof.spectrum(spectrum, background=chosen.envelope, signal=signal)))


def _write_examples(folder: str, workspace: Any, spectrum: Any) -> None:
    import json

    from uhi.io.json import default

    from hepgof.files import make_folder, write_file

    for name, content in (("workspace", workspace), ("spectrum", spectrum)):
        write_file(
            make_folder(folder) / f"example_{name}.json",
            json.dumps(content, default=default).encode(),
        )
