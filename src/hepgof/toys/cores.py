"""How many cores this process may use."""

import os
import re
from pathlib import Path


def cores() -> int:
    """Return the cores that the system allows, and no more than a batch system granted.

    Many sites do not enforce a grant, so that a job sees all the cores of its node.
    """
    import loky

    grants = (re.fullmatch(r"[1-9]\d*", each.strip()) for each in (_slurm(), _htcondor()))
    return min([int(loky.cpu_count()), *(int(grant[0]) for grant in grants if grant)])


def _slurm() -> str:
    # The first is set only for a job that asked with --cpus-per-task.
    return os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")


def _htcondor() -> str:
    """Read the slot's description. A container may lack it, but has the thread count set."""
    if not {"_CONDOR_MACHINE_AD", "_CONDOR_JOB_AD", "_CONDOR_SCRATCH_DIR"} & os.environ.keys():
        return ""
    slot = Path(os.environ.get("_CONDOR_MACHINE_AD", ""))
    line = re.search(rb"(?im)^Cpus *= *(\d+)", slot.read_bytes() if slot.is_file() else b"")
    return line[1].decode() if line else os.environ.get("OMP_NUM_THREADS", "")
