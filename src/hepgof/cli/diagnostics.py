"""The commands that say what a fit found, where it fails and what drives it."""

import math
from typing import Any

import click

import hepgof
from hepgof.cli import options
from hepgof.cli.method import method
from hepgof.errors import InputError

_asimov = options.together(
    click.option(
        "--asimov",
        is_flag=True,
        help="Use the nominal prediction as the data, with each strength at 1, as Combine's -t -1. "
        "A background that is a free function needs --blind, and is fitted outside it.",
    ),
    click.option(
        "--fitted-asimov",
        is_flag=True,
        help="The same after a fit to the observed data, in all bins that are not blind.",
    ),
)
_parameter = click.option("--parameter", help="Which one.  [default: the parameter of interest]")


def _model(job: Any, asimov: bool, fitted: bool) -> Any:
    """Return the model with its own data, or with the Asimov data that were asked for."""
    from hepgof.builders.combine import as_problem
    from hepgof.methods.yields.slopes import free_channels

    if asimov and fitted:
        raise InputError("give either --asimov or --fitted-asimov")
    model = job.model()
    if not asimov:
        return job.asimov(model) if fitted else model
    free = free_channels(as_problem(model, None, job.fixed))
    if free and not model.blind.any():
        raise InputError(
            "the background is a free function, so --asimov would fit the observed signal region: "
            "hide that with --blind LOW HIGH, or allow it with --fitted-asimov"
        )
    return job.asimov(model, prefit=not free)


@click.command()
@options.model
@options.windows("Give the yields in the bins that overlap this range.")
@click.option("--yields", metavar="FILE", help="Write the fitted yields alone, as --table does.")
@_asimov
@options.running
@options.output
@method
def fit(job: Any, spans: Any, asimov: bool, fitted_asimov: bool) -> Any:
    """Fit the model, and give its parameters and yields."""
    from hepgof.cli.survey import yields_of

    result = hepgof.fit(_model(job, asimov, fitted_asimov), fixed=job.fixed)
    return [result, *yields_of(result, [*spans] or None, job.labels).values()]


@click.command()
@options.model
@click.option("--region", "regions", multiple=True, metavar="CHANNEL", help="One to leave out.")
@options.windows("A range to leave out: of each --region, or else wherever --blind would act.")
@options.toys(1000)
@options.output
@method
def validate(job: Any, regions: Any, spans: Any, toys: int) -> Any:
    """Predict regions from a fit without them.

    By default each channel is left out in turn, which shows the one that spoils a fit.
    """
    left_out = ({name: [*spans] for name in regions} or [*spans]) if spans else [*regions]
    return hepgof.validate(
        job.model(), left_out or None, toys=toys, fixed=job.fixed, **job.toy_options
    )


@click.command()
@options.model
@_parameter
@options.groups("CHANNELS", "Channels that share a value: names or regular expressions.")
@click.option("--unbounded", is_flag=True, help="Ignore the parameter's range, to see deficits.")
@options.toys(1000)
@options.output
@method
def compatibility(job: Any, groups: Any, unbounded: bool, **settings: Any) -> Any:
    """Test one strength for each channel against a common one."""
    from hepgof.cli.arguments import read_groups

    return hepgof.compatibility(
        job.model(),
        groups=read_groups(groups),
        bounds=(-math.inf, math.inf) if unbounded else None,
        fixed=job.fixed,
        **settings,
        **job.toy_options,
    )


@click.command()
@options.model
@_parameter
@options.nuisance_groups
@_asimov
@click.option("--bounded", is_flag=True, help="Keep the strength's bounds, as Combine does.")
@options.running
@options.output
@method
def impacts(job: Any, groups: Any, asimov: bool, fitted_asimov: bool, **settings: Any) -> Any:
    """Rank the nuisances, and split the uncertainty by group.

    If the signal is blind, it gives what --fitted-asimov does.
    """
    from hepgof.cli.arguments import read_groups

    model = _model(job, asimov, fitted_asimov)
    return hepgof.impacts(model, groups=read_groups(groups), fixed=job.fixed, **settings)


@click.command()
@options.model
@click.option(
    "--parameters",
    type=(str, str),
    metavar="FIRST SECOND",
    help="The two to show.  [default: the parameters of interest]",
)
@click.option("--cl", type=float, multiple=True, help="A confidence level.  [default: 68%, 95%]")
@_asimov
@options.toys(
    None,
    "Toys at each place, for Feldman-Cousins regions; 0 for Wilks' theorem.  "
    "[default: toys where it fails]",
)
@options.output
@method
def contour(
    job: Any, parameters: Any, cl: Any, asimov: bool, fitted_asimov: bool, toys: int | None
) -> Any:
    """Trace the confidence regions of two parameters.

    Two strengths come from --poi in a datacard, or from signals with names, as in
    --signal ggH=h.root:ggH --signal VBF=h.root:VBF.
    """
    model = _model(job, asimov, fitted_asimov)
    if parameters is None and len(model.pois) != 2:
        raise InputError(
            f"the model has {len(model.pois)} parameter(s) of interest: give --parameters FIRST "
            "SECOND, or two strengths with --poi NAME=PROCESSES or --signal NAME=SIGNAL"
        )
    settings = ({"cl": cl} if cl else {}) | job.toy_options
    return hepgof.contour(model, parameters, fixed=job.fixed, toys=toys, **settings)
