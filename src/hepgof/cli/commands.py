"""The commands that test a model, choose a background and search for a signal."""

from typing import Any

import click
from click.core import ParameterSource

import hepgof
from hepgof.cli import options
from hepgof.cli.method import method
from hepgof.cli.output import Output
from hepgof.errors import InputError

AUTOMATIC = "Number of toys; 0 for the asymptotic formulae.  [default: toys where those fail]"
_strength = click.option(
    "--parameter", help="The signal strength.  [default: the parameter of interest]"
)


def _only(job: Any) -> str:
    if len(job.searches) > 1:
        raise InputError(f"this takes one spectrum, not the {len(job.searches)} categories given")
    return str(job.searches[0])


@click.command()
@options.model
@click.option(
    "--prediction",
    "predictions",
    multiple=True,
    metavar="[NAME=]HISTOGRAM",
    help="A part of a fixed prediction.",
)
@click.option(
    "-t",
    "--test",
    "--tests",
    "tests",
    multiple=True,
    default=["saturated,ks,ad,runs"],
    help="Also pearson, neyman and window.",
)
@options.toys(2000)
@options.output
@method
def gof(job: Any, tests: list[str], toys: int) -> Any:
    """Test the goodness of fit, with refitted toys."""
    names = [name.strip() for each in tests for name in each.split(",")]
    return hepgof.gof(job.model(), tests=names, toys=toys, fixed=job.fixed, **job.toy_options)


@click.command()
@options.inputs
@options.histogram
@options.blind
@options.transfer
@options.uncertainties
@options.families
@options.rule
@click.option(
    "--look-ahead", type=int, default=1, help="Test the steps to this many higher orders."
)
@options.fix
@options.toys(None, "Toys for each test.  [default: until it is decided]")
@options.output
@method
def order(job: Any, look_ahead: int, toys: int | None) -> Any:
    """Choose the order of background families for a spectrum, or of a transfer factor.

    With several families, it also says which orders enter an envelope.
    """
    name = _only(job)
    data, families = job.subject(name), job.family_functions(name)
    job.selection_toys = {"toys": toys, "seed": job.toy_options["seed"]}
    settings = {"look_ahead": look_ahead, "fixed": job.fixed, **job.selection_options(name)}
    if len(families) == 1:
        return hepgof.select_order(data, *families.values(), **settings)
    found = hepgof.build_envelope(data, families, **settings)
    job.selections = found.selections
    return found


@click.command()
@options.model
@click.option("--parameter", help="What to scan.  [default: the parameter of interest]")
@click.option("--points", type=int, help="Number of points.  [default: 100]")
@click.option(
    "--fc-toys",
    type=int,
    help="Toys at each point, for Feldman-Cousins intervals; 0 for Wilks' theorem.  "
    "[default: toys if the events are few]",
)
@options.toys(None, "Toys for each test of an order.  [default: until it is decided]")
@options.output
@method
def envelope(
    job: Any, parameter: str | None, points: int | None, fc_toys: int | None, toys: int | None
) -> Any:
    """Build the envelopes, and scan the signal strength.

    On blind data it stops at the envelope.
    """
    from hepgof.models.model import compiled

    given = click.get_current_context().get_parameter_source("toys") != ParameterSource.DEFAULT
    if given and job.is_model:
        raise InputError("--toys chooses an order, but the model is given; the scan has --fc-toys")
    job.selection_toys = {"toys": toys, "seed": job.toy_options["seed"]}
    model = job.model()
    hidden = any(spec.hidden for spec in compiled(model).specs)
    if job.selections and parameter is None and (hidden or model.poi is None):
        return job.selections.popitem()[1]
    return hepgof.scan(
        model, points, parameter=parameter, fixed=job.fixed, toys=fc_toys, **job.toy_options
    )


@click.command()
@options.model
@click.option(
    "--truth",
    "truths",
    multiple=True,
    metavar="SHAPE",
    help="A true background.  [default: each member]",
)
@click.option(
    "--inject",
    "--injected",
    "injected",
    type=float,
    multiple=True,
    help="A true value of the parameter.  [default: 0 and 1 for a signal strength]",
)
@click.option("--parameter", help="What to study.  [default: the parameter of interest]")
@click.option("--singles", is_flag=True, help="Also fit with each member alone.")
@click.option("--also-penalty", "penalties", multiple=True, help="Also fit with this penalty.")
@click.option("--rebuild", is_flag=True, help="Also build the envelope anew in each toy.")
@options.toys(2000)
@options.output
@method
def bias(job: Any, penalties: list[str], rebuild: bool, **settings: Any) -> Any:
    """Measure the bias and the coverage of the signal strength, or of another parameter."""
    from hepgof.cli.arguments import number_or_word

    return hepgof.bias_study(
        job.model(),
        truths={t: {name: job.piece(t, name) for name in job.histograms} for t in job.truths}
        or None,
        injected=settings.pop("injected") or None,
        penalties=map(number_or_word, penalties),
        rebuild=job.family_functions(next(iter(job.histograms))) if rebuild else None,
        rule=job.rule if rebuild else None,
        fixed=job.fixed,
        **settings,
        **job.toy_options,
    )


@click.command()
@options.inputs
@options.histogram
@options.backgrounds
@options.masses("Where to move the peak.  [default: its own mean]")
@click.option("--events", type=float, help="Scale the template to this many events.")
@options.toys(0, "Average over this many toys from the template.")
@options.output
@method
def spurious(job: Any, masses: Any, **settings: Any) -> Any:
    """Measure the spurious signal of each --background.

    The input is a template that holds no signal.
    """
    from hepgof.cli.job import mass_points
    from hepgof.shapes.peaks import Peak

    name = _only(job)
    if not job.backgrounds or not isinstance(job.signal_of[name], Peak):
        raise InputError("this needs a peak as the --signal, and a --background for each candidate")
    return hepgof.spurious_signal(
        job.histograms[name],
        job.members(name),
        signal=job.signal_of[name],
        masses=masses and mass_points(masses),
        **settings,
        **job.toy_options,
    )


def _across(job: Any, masses: Any, **settings: Any) -> Any:
    from hepgof.cli.job import mass_points

    return hepgof.mass_scan(
        job.model_at, mass_points(masses), fixed=job.fixed, **settings, **job.toy_options
    )


@click.command()
@options.model
@_strength
@options.masses("Scan the peak's mass, and give the global p-value.")
@options.toys(None, AUTOMATIC)
@click.option(
    "--weighted/--plain",
    default=None,
    help="The kind of toys.  [default: weighted once plain ones run out; plain with --toys]",
)
@options.output
@method
def significance(job: Any, masses: Any, toys: int | None, **settings: Any) -> Any:
    """Give the significance of an excess.

    On blind data it gives the significance that is expected at a strength of 1.
    """
    if masses:
        return _across(job, masses, limits=False, toys="auto" if toys is None else toys, **settings)
    return hepgof.significance(
        job.model(), toys=toys, fixed=job.fixed, **settings, **job.toy_options
    )


@click.command()
@options.model
@click.option("--cl", type=float, default=0.95, help="Confidence level.")
@_strength
@options.masses("Give the limit at each mass of the peak, or at each $MASS.")
@click.option("--each", is_flag=True, help="Give each card its own limit, as in a folder.")
@click.option("--combine", is_flag=True, help="In a folder, combine the cards of one mass.")
@options.toys(None, AUTOMATIC)
@options.output
@method
def limit(
    job: Any, masses: Any, each: bool, combine: bool, toys: int | None, **settings: Any
) -> Any:
    """Give the CLs upper limit on the signal strength.

    On blind data it gives the expected limits. It gives a table, with a row for each model, for
    --patch SET.json without a name, for a folder of cards, and for a card with -m 200,300,400.
    """
    from hepgof.cli.grids import signal_grid
    from hepgof.cli.job import mass_points

    if grid := signal_grid(job, masses and mass_points(masses), each=each, combine=combine):
        settings |= {"blind": job.hidden_channels, **job.toy_options}
        return hepgof.upper_limits(grid, toys=toys, fixed=job.fixed, **settings)
    if masses:
        return _across(job, masses, toys=0 if toys == 0 else None, limit_toys=toys, **settings)
    return hepgof.upper_limit(
        job.model(), toys=toys, fixed=job.fixed, **settings, **job.toy_options
    )


@click.command()
@options.inputs
@options.output
def merge(**given: Any) -> None:
    """Join saved runs that differ only in their seeds."""
    Output(given).deliver(hepgof.merge([hepgof.load(path) for path in given["inputs"]]))
