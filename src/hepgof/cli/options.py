"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def together(*decorators: Any) -> Callable[[Command], Command]:
    """Return several options as one."""

    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


running = together(
    click.option("--workers", type=int, help="Cores to use for toys.  [default: all]"),
    click.option("--scheduler", metavar="ADDRESS", help="Run the toys on this Dask scheduler."),
    click.option("--checkpoint", metavar="FILE", help="Keep finished toys here, and resume."),
)


def toys(default: int | None, text: str = "Number of toys.") -> Callable[[Command], Command]:
    """Return the option for the number of toys, with those for how they run."""
    return together(
        click.option("--toys", type=int, default=default, help=text),
        click.option("--seed", type=int, default=0, help="Seed of the toys."),
        running,
    )


def masses(text: str) -> Callable[[Command], Command]:
    """Return the option for a range of masses."""
    return click.option("--masses", type=(float, float, float), metavar="LOW HIGH STEP", help=text)


def groups(members: str, text: str) -> Callable[[Command], Command]:
    """Return the option for named groups."""
    return click.option("--group", "groups", multiple=True, metavar=f"NAME={members}", help=text)


nuisance_groups = groups(
    "NUISANCES", "For the impacts, as in 'jets=JER,JES*'.  [default: the datacard's groups]"
)


def windows(text: str) -> Callable[[Command], Command]:
    """Return the option for ranges of the first axis."""
    return click.option(
        "--window", "spans", type=(float, float), multiple=True, metavar="LOW HIGH", help=text
    )


inputs = click.argument("inputs", nargs=-1, required=True)

workspace = together(
    click.option(
        "-p",
        "--patch",
        "patches",
        multiple=True,
        metavar="FILE[:NAME]",
        help="A JSON patch, or one patch of a patch set. May be repeated.",
    ),
    click.option("--measurement", help="The workspace's measurement.  [default: its first]"),
    click.option(
        "--blind-channel",
        "blind_channels",
        multiple=True,
        metavar="PATTERN",
        help="Channels to hide: a name, a wildcard as in '*SR*', or a regular expression.",
    ),
)

datacard = together(
    click.option(
        "-m", "--mass", multiple=True, metavar="NUMBER", help="What $MASS stands for in a datacard."
    ),
    click.option(
        "--poi",
        "pois",
        multiple=True,
        metavar="NAME=PROCESSES",
        help="Give a datacard's processes their own strength, as in 'r_ggH=ggH.*'.",
    ),
    click.option(
        "--bounds",
        multiple=True,
        metavar="NAME=LOW,HIGH",
        help="Give a datacard's parameter another range, as in r=-5,200.",
    ),
)

histogram = together(
    click.option("--range", "span", type=(float, float), metavar="LOW HIGH", help="Bins to use."),
    click.option(
        "--rebin", type=click.IntRange(min=1), default=1, help="Bins to join for the fit."
    ),
    click.option("--sqrt-s", type=float, help="Needed for Dijet, in the axis's unit."),
    click.option(
        "--signal",
        "signals",
        multiple=True,
        metavar="[NAME=]PEAK",
        help="Such as 'Gaussian(125, 1.2, events=50)', or a histogram. Once, or once a category. "
        "Each NAME has its own strength, mu_NAME.",
    ),
)

blind = click.option(
    "--blind",
    "windows",
    type=(float, float),
    multiple=True,
    metavar="LOW HIGH",
    help="A range to hide.",
)

transfer = together(
    click.option(
        "--fail",
        metavar="HISTOGRAM",
        help="The fail region, or its category among the inputs. The other inputs are then pass "
        "regions, and --background and --family (by default Polynomial) give the transfer factor.",
    ),
    click.option(
        "--known",
        type=(str, str),
        multiple=True,
        metavar="[NAME=]PASS FAIL",
        help="A known background in both regions: a histogram, or 'none'.",
    ),
    click.option(
        "--fail-signal",
        "fail_signals",
        multiple=True,
        metavar="[NAME=]HISTOGRAM",
        help="The signal in the fail region.",
    ),
    click.option("--valid", metavar="HISTOGRAM", help="1 in the bins to use, and 0 elsewhere."),
    click.option(
        "--coordinate",
        "coordinates",
        multiple=True,
        metavar="HISTOGRAM",
        help="A variable of the transfer factor in each bin.  [default: the axes]",
    ),
    click.option(
        "--coordinate-range",
        "ranges",
        type=(float, float),
        multiple=True,
        metavar="LOW HIGH",
        help="What polynomials are laid over: once for all coordinates, or once for each.  "
        "[default: their span]",
    ),
)

uncertainties = click.option(
    "--lnN",
    "uncertainties",
    type=(str, str, str),
    multiple=True,
    metavar="NAME SAMPLES FACTOR",
    help="An uncertainty on the size of known samples or signals, as in lumi top,W,signal 1.02.",
)

fix = click.option(
    "--fix",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="Fix a parameter; without a value, a nuisance or a group at its nominal values.",
)

families = click.option(
    "-f",
    "--family",
    "families",
    multiple=True,
    metavar="NAME",
    help="A family to choose orders from.  [default: Bernstein, Exponential, PowerLaw, Laurent]",
)

rule = click.option(
    "--rule",
    type=click.Choice(["wilks", "fisher", "flashgg"]),
    help="For the order.  [default: wilks]",
)

backgrounds = click.option(
    "-b",
    "--background",
    "backgrounds",
    multiple=True,
    metavar="SHAPE",
    help="Such as 'Bernstein(3)' or Bernstein:3, or a histogram. Several form an envelope.",
)

model = together(
    inputs,
    workspace,
    datacard,
    histogram,
    blind,
    transfer,
    uncertainties,
    backgrounds,
    families,
    rule,
    click.option("--penalty", help="For each parameter: a number, akaike or pvalue.  [default: 1]"),
    fix,
)

look = together(
    click.option("--style", metavar="NAME", help="An mplhep style, such as CMS or ATLAS."),
    click.option("--experiment", metavar="NAME", help="Put this experiment's label on the plots."),
    click.option("--status", metavar="TEXT", help="Beside that, such as Preliminary."),
    click.option("--lumi", metavar="NUMBER", help="The luminosity for the label, in 1/fb."),
    click.option("--energy", metavar="NUMBER", help="The collision energy for the label, in TeV."),
    click.option("--xlabel", metavar="TEXT", help="The name of the observable or mass in plots."),
    click.option("--unit", metavar="TEXT", help="Its unit, such as GeV."),
    click.option(
        "--label",
        "samples",
        multiple=True,
        metavar="SAMPLE=TEXT",
        help="What stacks and yields call a sample. Those with the same text are added.",
    ),
    click.option(
        "--plot-rebin",
        type=click.IntRange(min=1),
        metavar="N",
        help="Bins to join in the plots only; the fit keeps its own.",
    ),
)

output = together(
    click.option(
        "-o", "--output", "--output-file", metavar="FILE", help="Save the result as JSON."
    ),
    click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table."),
    click.option("--table", metavar="FILE", help="Write the tables as FILE.csv or FILE.tex."),
    click.option("--plots", metavar="FOLDER", help="Write the plots here, as PDF and PNG."),
    look,
)
