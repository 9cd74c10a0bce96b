import json
import os
import select
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from cases import counting
from click.testing import CliRunner

import hepgof
from hepgof.cli import main
from hepgof.destinations import LEDGER, fill_folder
from hepgof.toys.blocks import Outcome
from hepgof.toys.cores import cores
from hepgof.toys.runner import run_toys


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("w.json").write_text(json.dumps(counting(9, 1, 5)))
    return lambda line: CliRunner().invoke(main, line.split())


@pytest.mark.parametrize(
    "options",
    [
        "gof -o taken/r.json",
        f"gof -o {'x' * 300}",
        "gof --plots taken",
        "gof --plots taken/below",
        "gof --checkpoint missing/toys.db",
        "gof --checkpoint same -o same",
        "report -o missing/r.html",
        "report -o r.html",
    ],
)
def test_an_output_is_found_unwritable_before_the_input_is_read(command, options):
    for name in ("taken", "r_files"):
        Path(name).write_text("mine")
    done = command(f"{options} absent.json")
    assert (done.exit_code, "cannot write" in done.output) == (1, True)
    assert sorted(each.name for each in Path().iterdir()) == ["r_files", "taken", "w.json"]


def test_a_bad_checkpoint_is_found_before_the_first_toy(tmp_path):
    (notes := tmp_path / "notes").write_text("not a database")
    for path in (notes, tmp_path, tmp_path / "missing" / "c", 3):
        with pytest.raises(hepgof.InputError):
            run_toys(lambda rng, size: 1 / 0, 10, 0, 5, checkpoint=path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_failed_save_still_prints_and_draws(command):
    done = command("gof w.json --toys 20 -o /dev/full --plots plots")
    assert (done.exit_code, "saturated" in done.stdout) == (1, True)
    assert "cannot write /dev/full" in done.stderr
    assert list(Path("plots").glob("*.pdf"))


def test_a_folder_loses_the_last_run_and_nothing_else(tmp_path):
    fill_folder(folder := tmp_path / "f", {"01-a.pdf": b"a", "02-b.pdf": b"b", "03-c.tex": b"c"})
    (folder / "03-c.tex").write_bytes(b"edited")
    (folder / "04-kept.pdf").write_bytes(b"b")
    fill_folder(folder, {"01-d.pdf": b"d"})
    assert {p.name for p in folder.iterdir()} == {LEDGER, "01-d.pdf", "03-c.tex", "04-kept.pdf"}


def test_a_report_keeps_no_figure_of_an_earlier_one(tmp_path):
    model = counting(9, 1, 5)
    hepgof.report(hepgof.gof(model, toys=20), tmp_path / "used.html")
    for name in ("used", "fresh"):
        hepgof.report(hepgof.fit(model), tmp_path / f"{name}.html")
    used, fresh = ({p.name for p in (tmp_path / f"{n}_files").iterdir()} for n in ("used", "fresh"))
    assert used == fresh


def test_kernels_run_where_nothing_can_be_cached(tmp_path):
    # Files stand where numba wants folders, which stops root too.
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    (tmp_path / "loop.py").write_text(
        "from hepgof.compiled import kernel\n@kernel\ndef f(x): return x + 1\nprint(f(1))"
    )
    homeless = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    found = subprocess.check_output(
        [sys.executable, tmp_path / "loop.py"], env=os.environ | homeless
    )
    assert found.strip() == b"2"


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({"OMP_NUM_THREADS": "1"}, 64),
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "16"}, 4),
        ({"SLURM_CPUS_ON_NODE": "16"}, 16),
        ({"SLURM_CPUS_ON_NODE": "128"}, 64),
        ({"SLURM_CPUS_PER_TASK": "0"}, 64),
        ({"_CONDOR_MACHINE_AD": "slot", "OMP_NUM_THREADS": "1"}, 3),
        ({"_CONDOR_MACHINE_AD": "outside", "OMP_NUM_THREADS": "2"}, 2),
    ],
)
def test_the_default_workers_are_those_granted(variables, wanted, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("slot").write_text("TotalCpus = 64.0\nCpusUsage = 9\nCpus = 3\n")
    monkeypatch.setattr("loky.cpu_count", lambda: 64)
    monkeypatch.setattr(os, "environ", variables)
    assert cores() == wanted


@pytest.mark.skipif(os.name != "posix", reason="needs orphans to get another parent")
def test_workers_end_with_a_killed_parent():
    script = """
import time
from hepgof.toys import executors, runner
from hepgof.toys.blocks import Outcome

def task(rng, size):
    if rng.block.first:
        print("working", flush=True)
        time.sleep(40)
    return Outcome({})

executors.PROCESSES_FROM = executors.THREADS_FROM = 0
runner.run_toys(task, 3, 0, 1, workers=2)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        assert b"working" in parent.stdout.readline()
        parent.kill()
        # The pipe closes when the last process that holds it has ended.
        while (ready := select.select([parent.stdout], [], [], 20)[0]) and parent.stdout.read(99):
            pass
        assert ready


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_dask_workers_that_join_late_get_work():
    distributed = pytest.importorskip("distributed")

    def task(rng, size):
        time.sleep(0.1)
        return Outcome({"span": np.array([[time.time() - 0.1, time.time()]])})

    options = {
        "processes": False,
        "protocol": "tcp://",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": 50,
    }
    with (
        distributed.LocalCluster(
            n_workers=0, threads_per_worker=4, host="127.0.0.1", **options
        ) as cluster,
        cluster.get_client() as client,
    ):
        threading.Timer(0.5, cluster.scale, [3]).start()
        spans = run_toys(task, 300, 0, 1, executor=client, workers=1).stacked["span"]
    middles = spans.mean(axis=1, keepdims=True)
    assert ((spans[:, 0] < middles) & (middles < spans[:, 1])).sum(axis=1).max() > 8


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_report_that_cannot_be_saved_is_printed(command):
    Path("r.html").symlink_to("/dev/full")
    done = command("report w.json --toys 20 -o r.html")
    assert (done.exit_code, "saturated" in done.stdout) == (1, True)
