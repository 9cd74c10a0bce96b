"""What turns a function of a `Job` into a command."""

import functools
from collections.abc import Callable
from typing import Any

from hepgof.cli.output import Output, toy_options


def method(run: Callable[..., Any]) -> Callable[..., None]:
    """Make a command of a function that takes a `Job` and its own options.

    That returns a result, or a list of the result and others that are only shown.
    """

    @functools.wraps(run)
    def command(**given: Any) -> None:
        from hepgof.cli.transfer import take_job

        output = Output(given)
        with toy_options(given) as running:
            job = take_job(given, toy_options=running, labels=output.labels.get("samples"))
            found = run(job, **given)
        result, *further = found if isinstance(found, list) else [found]
        # Envelopes that were built on the way are shown too.
        output.deliver(result, vars(job).get("selections", {}).values(), further)

    return command
