"""The ``hepgof`` command. Nothing heavy is imported until a command runs."""

from typing import Any

import click

from hepgof.cli import commands, diagnostics, review
from hepgof.errors import FitError, InputError
from hepgof.tables import printable


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, FitError) as error:
            raise click.ClickException(printable(error)) from None


@click.group(
    cls=_Group,
    commands=[
        diagnostics.fit,
        diagnostics.validate,
        diagnostics.compatibility,
        diagnostics.impacts,
        diagnostics.contour,
        commands.gof,
        commands.order,
        commands.envelope,
        commands.bias,
        commands.spurious,
        commands.significance,
        commands.limit,
        commands.merge,
        review.report,
        review.demo,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="hepgof")
def main() -> None:
    """Goodness of fit, background-order selection and discrete profiling.

    An input is a pyhf workspace (JSON; - for standard input), a Combine datacard, or a
    histogram: FILE.root:NAME, or UHI JSON as FILE.json or FILE.json:NAME. Several histograms
    are categories. Several datacards, each FILE or NAME=FILE, are combined.
    """
