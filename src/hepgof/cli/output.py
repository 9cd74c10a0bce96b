"""What surrounds a command's work: where its toys run, and where its result goes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from hepgof.destinations import check_file, check_folder, fill_folder
from hepgof.errors import InputError, refuse_repeats
from hepgof.files import write_file


@contextmanager
def toy_options(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Take the seed and the options for running toys out of `options`."""
    names: list[str] = ["seed", "workers", "checkpoint"]
    found = {name: options.pop(name) for name in names if name in options}
    if found["checkpoint"] is not None:
        check_file(found["checkpoint"])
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


def check_report(path: str, inputs: Any = ()) -> None:
    """Refuse, before any work is done, a report that could not be written with its folder."""
    from hepgof.reporting.page import folder_of

    _check_output(path, inputs)
    check_folder(folder_of(path))


def _check_output(path: str, inputs: Any) -> None:
    """Refuse an output that would fail or would replace an input."""
    check_file(path)
    target = Path(path).resolve()
    if any(
        target == Path(name).resolve()
        for each in inputs
        for name in (each, each.rpartition(":")[0])
    ):
        raise InputError(f"cannot write {path}: it is an input")


def files_in(options: dict[str, Any]) -> list[str]:
    """List what may name a file that a command reads."""
    keys = ("inputs", "patches", "signals", "backgrounds", "predictions", "truths", "coordinates")
    named = [each for key in (*keys, "fail_signals") for each in options.get(key, ())]
    named += [each for pair in options.get("known", ()) for each in pair]
    named += [options[key] for key in ("fail", "valid") if options.get(key)]
    named += [each.partition("=")[2] for each in named if "=" in each]
    return [*named, options["checkpoint"]] if options.get("checkpoint") else named


def take_look(options: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """Take the style and the keywords of the plots out of `options`, and check them."""
    keys = ("experiment", "status", "lumi", "energy", "xlabel", "unit", "plot_rebin")
    given = {key.removeprefix("plot_"): options.pop(key) for key in keys}
    given["samples"] = _read_labels(options.pop("samples"))
    style, labels = options.pop("style"), {k: v for k, v in given.items() if v is not None}
    if style or labels:
        from hepgof.plot.catalogue import read_style
        from hepgof.plot.drawing import Options
        from hepgof.plot.labels import check

        read_style(style)
        check(labels, Options.__annotations__)
    return style, labels


def _read_labels(pairs: Sequence[str]) -> dict[str, str] | None:
    parts = [pair.partition("=") for pair in pairs]
    if not all(map(all, parts)):
        raise InputError(f"--label takes SAMPLE=TEXT, as in tt=Top; not {' '.join(pairs)!r}")
    refuse_repeats((name for name, _, _ in parts), "the --label of")
    return {name: text for name, _, text in parts} or None


def for_figures(results: Iterable[Any], labels: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords for the figures. Labels that only the yields take are left out."""
    from hepgof.methods.yields.result import Yields
    from hepgof.plot.catalogue import figures_of

    results = [*results]
    if "samples" in labels and any(isinstance(each, Yields) for each in results):
        drawings = (drawing for own in figures_of(results) for drawing in own.values())
        if not any("samples" in each.takes for each in drawings):
            return {key: value for key, value in labels.items() if key != "samples"}
    return labels


def show(result: Any, *, err: bool = False) -> None:
    """Print a result's tables."""
    from rich.console import Console

    console = Console(stderr=err)
    if not console.is_terminal:
        console.width = 160
    for table in result.tables():
        console.print(table)
        console.print()


def _tabulate(path: str, results: list[Any]) -> None:
    tables = [table for result in results for table in result.whole_tables()]
    texts = [table.csv() if Path(path).suffix == ".csv" else table.latex() for table in tables]
    write_file(path, "\n".join(texts).encode())


class Output:
    """The options that say where a result goes, taken out of `options`."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.path, self.plots = map(options.pop, ("output", "plots"))
        self.style, self.labels = take_look(options)
        tabulated = {"samples"} if "yields" in options else set()
        if self.labels.keys() - tabulated and not self.plots:
            raise InputError("the options for labels and --plot-rebin need --plots FOLDER")
        self.as_json = options.pop("as_json") or self.path == "-"
        self.table, self.yields = options.pop("table"), options.pop("yields", None)
        if self.path not in (None, "-"):
            _check_output(self.path, files_in(options))
        taken = [*files_in(options), self.path or ""]
        for option, path in (("--table", self.table), ("--yields", self.yields)):
            if path is not None:
                if Path(path).suffix not in (".csv", ".tex"):
                    raise InputError(f"{option} writes a .csv or a .tex file, not {path}")
                _check_output(path, taken)
                taken.append(path)
        if self.plots:
            check_folder(self.plots)

    def deliver(self, result: Any, steps: Any = (), further: Any = ()) -> None:
        """Print, save and draw `result`, between the `steps` that led to it and `further` ones."""
        from hepgof.saving import save

        # Each is tried whatever became of the others: the result may have taken hours.
        with ExitStack() as later:
            if self.plots:
                later.callback(self._draw, [*steps, result, *further])
            if self.table:
                later.callback(_tabulate, self.table, [result, *further])
            if self.yields:
                later.callback(_tabulate, self.yields, further[-1:])
            later.callback(self._print, result, steps, further)
            if self.path not in (None, "-"):
                save(result, self.path)

    def _print(self, result: Any, steps: Any, further: Any) -> None:
        from hepgof.saving import to_json

        for step in steps:
            show(step, err=self.as_json)
        if self.as_json:
            click.echo(to_json(result), nl=False)
        else:
            show(result)
        for each in further:
            show(each, err=self.as_json)

    def _draw(self, results: list[Any]) -> None:
        from hepgof.plot.catalogue import figures_of, file_names, render

        formats, files = ("pdf", "png"), {}
        found = figures_of(results, **for_figures(results, self.labels))
        drawings = [pair for own in found for pair in own.items()]
        for stem, (_, drawing) in zip(
            file_names(title for title, _ in drawings), drawings, strict=True
        ):
            for suffix, content in zip(formats, render(drawing, formats, self.style), strict=True):
                files[f"{stem}.{suffix}"] = content
        fill_folder(self.plots, files)
