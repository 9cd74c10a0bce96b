"""The many signal hypotheses that the options of ``hepgof limit`` may describe."""

from pathlib import Path
from typing import Any

from hepgof.builders.signal_grids import SignalGrid, at_masses, of_cards, of_patch_set
from hepgof.cli.job import Job
from hepgof.cli.sources import Datacard, combination, patched, read_patch, split
from hepgof.errors import InputError
from hepgof.files import read_json


def signal_grid(job: Job, masses: Any, *, each: bool, combine: bool) -> SignalGrid | None:
    """Return the hypotheses of cards or of a patch set; None if the job has one model."""
    sources = job.sources
    if not isinstance(sources[0], Datacard):
        if each or combine:
            raise InputError("--each and --combine need datacards")
        if job.is_model and masses is not None:
            raise InputError("--masses needs a peak or a datacard; a workspace takes a patch set")
        return _of_patches(job) if job.is_model else None
    if masses is not None and job.mass:
        raise InputError("give either --mass or --masses")
    masses = (job.card_masses or None) if masses is None else masses
    if each or any(Path(card.path).is_dir() for card in sources):
        if any(card.label for card in sources):
            raise InputError("NAME=FILE is for cards that are combined, not for --each or a folder")
        return of_cards([card.path for card in sources], masses, combine, **job.card_options)
    if combine:
        raise InputError("--combine needs a folder or --each; several cards are combined anyway")
    if masses is None or len(job.card_masses) == 1:
        return None
    cards = combination(sources, absolute=True)
    return at_masses((), {" + ".join(job.inputs): ((), cards)}, masses, **job.card_options)


def _of_patches(job: Job) -> SignalGrid | None:
    """Lay out the first patch set that is given without a name, amid the other patches."""
    for i, argument in enumerate(job.patches):
        path, name = split(argument)
        if name is None and isinstance(read_json(path), dict):
            workspace = patched(job.sources[0], job.patches[:i], job.measurement)
            later = [(other, read_patch(other, workspace)) for other in job.patches[i + 1 :]]
            return of_patch_set(workspace, path, job.measurement, later)
    return None
