"""What surrounds a command's work: where its toys run, and where its result goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from hepgof.errors import InputError
from hepgof.files import make_folder, write_file


@contextmanager
def toy_options(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Take the seed and the options for running toys out of `options`."""
    found = {name: options.pop(name) for name in ("seed", "workers", "checkpoint")}
    if (address := options.pop("scheduler")) is None:
        yield found
        return
    try:
        from distributed import Client

        client = Client(address, timeout=10, set_as_default=False)
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'hepgof[dask]'") from None
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        yield found | {"executor": client}


def require_writable(path: str | None, inputs: Any = ()) -> None:
    """Refuse, before any work is done, an output that would fail or would replace an input."""
    if path is None or path == "-":
        return
    target = Path(path).resolve()
    if target.is_dir() or not target.parent.is_dir():
        cause = "it is a folder" if target.is_dir() else "its folder does not exist"
        raise InputError(f"cannot write {path}: {cause}")
    if any(
        target == Path(name).resolve()
        for each in inputs
        for name in (each, each.rpartition(":")[0])
    ):
        raise InputError(f"cannot write {path}: it is an input")


def files_in(options: dict[str, Any]) -> list[str]:
    """List what may name a file that a command reads."""
    keys = ("inputs", "patches", "signals", "backgrounds", "predictions", "truths")
    return [each for key in keys for each in options.get(key, ())]


def show(result: Any, *, err: bool = False) -> None:
    """Print a result's tables."""
    from rich.console import Console

    console = Console(stderr=err)
    if not console.is_terminal:
        console.width = 160
    for table in result.tables():
        console.print(table)
        console.print()


class Output:
    """The options that say where a result goes, taken out of `options`."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.path, self.plots, self.style = map(options.pop, ("output", "plots", "style"))
        self.as_json = options.pop("as_json") or self.path == "-"
        require_writable(self.path, files_in(options))
        if self.plots or self.style:
            from hepgof.plot.catalogue import read_style

            read_style(self.style)

    def deliver(self, result: Any, steps: Any = ()) -> None:
        """Print, save and draw `result`. The `steps` that led to it are printed and drawn."""
        from hepgof.saving import save, to_json

        if self.path not in (None, "-"):
            save(result, self.path)
        for step in steps:
            show(step, err=self.as_json)
        if self.as_json:
            click.echo(to_json(result), nl=False)
        else:
            show(result)
        if self.plots:
            self._draw([*steps, result])

    def _draw(self, results: list[Any]) -> None:
        from hepgof.plot.catalogue import figures, file_names, render

        folder, formats = make_folder(self.plots), ("pdf", "png")
        drawings = [pair for result in results for pair in figures(result).items()]
        for stem, (_, drawing) in zip(
            file_names(title for title, _ in drawings), drawings, strict=True
        ):
            for suffix, content in zip(formats, render(drawing, formats, self.style), strict=True):
                write_file(folder / f"{stem}.{suffix}", content)
