"""The commands that run a whole chain of methods."""

import shlex
import sys
import time
from functools import partial
from typing import Any

import click

import hepgof
from hepgof.cli import options
from hepgof.cli.output import check_report, files_in, for_figures, show, take_look, toy_options
from hepgof.errors import InputError
from hepgof.tables import printable

SECTIONS = (
    "gof",
    "yields",
    "validate",
    "compatibility",
    "bias",
    "interval",
    "contour",
    "impacts",
    "significance",
    "limit",
)


@click.command()
@options.model
@options.toys(None, "Number of toys for each test.  [default: up to 2000, by the test]")
@click.option("--skip", type=click.Choice(SECTIONS), multiple=True, help="A section to leave out.")
@click.option("-o", "--output", default="report.html", metavar="FILE", help="The HTML file.")
@click.option("--title", help="The heading.  [default: the inputs]")
@options.nuisance_groups
@click.option(
    "--channel-group",
    "channel_groups",
    multiple=True,
    metavar="NAME=CHANNELS",
    help="For the compatibility, channels that share a strength, as in '2017=y17.*'.",
)
@options.windows("Give the yields in the bins that overlap this range.")
@options.look
def report(output: str, title: str | None, toys: int | None, skip: list[str], **given: Any) -> None:
    """Run all that applies to the input, and write one HTML file.

    Its figures (PDF) and tables (LaTeX, CSV) go into a folder beside it.
    """
    from hepgof.cli.arguments import read_groups
    from hepgof.cli.survey import Wishes, survey
    from hepgof.cli.transfer import take_job

    check_report(output, files_in(given))
    style, labels = take_look(given)
    nuisances, channels = (read_groups(given.pop(key)) for key in ("groups", "channel_groups"))
    wishes = Wishes(toys, skip, nuisances, channels, [*given.pop("spans")] or None)
    announce = partial(_announce, time.monotonic())
    with toy_options(given) as running:
        seeded = {"toys": toys, "seed": running["seed"]}
        job = take_job(
            given, toy_options=running, selection_toys=seeded, labels=labels.get("samples")
        )
        results, concerns = survey(job, wishes, announce)
    announce("Figures")
    try:
        hepgof.report(
            results,
            output,
            title=title or ", ".join(job.inputs),
            style=style,
            command=shlex.join(["hepgof", *sys.argv[1:]]),
            concerns=concerns,
            **for_figures(results.values(), labels),
        )
    except InputError:
        # The results may have taken hours.
        for result in results.values():
            show(result)
        raise
    click.echo(f"Wrote {click.format_filename(output)}")


def _announce(started: float, section: str) -> None:
    click.echo(f"[{time.monotonic() - started:4.0f} s] {printable(section)} ...", err=True)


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
