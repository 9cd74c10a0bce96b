import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from cases import PEAK, falling
from scipy import stats

import hepgof
from hepgof import InputError
from hepgof.saving import to_json
from hepgof.shapes import Custom
from hepgof.toys import executors
from hepgof.toys.blocks import Outcome
from hepgof.toys.pvalues import require_few_failed, tail
from hepgof.toys.runner import run_toys


def run(toys=6000, **running):
    shape = Custom(lambda x, slope=-0.03: np.exp(slope * x))
    return hepgof.gof(
        hepgof.spectrum(falling(160), background=shape, signal=PEAK), toys=toys, **running
    )


def test_any_number_of_workers_and_any_executor_give_the_same_toys(monkeypatch):
    wanted = to_json(run(workers=1))
    assert to_json(run(workers=3)) == wanted
    with ThreadPoolExecutor(2) as threads:
        assert to_json(run(executor=threads)) == wanted
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        assert to_json(run(executor=processes)) == wanted
    monkeypatch.setattr(executors, "PROCESSES_FROM", 0)
    assert to_json(run(workers=2)) == wanted
    assert to_json(run(seed=1)) != wanted


def test_what_cannot_be_pickled_stays_on_threads(monkeypatch):
    lock = threading.Lock()

    def task(rng, size):
        with lock:
            time.sleep(0.01)
        return Outcome({"x": rng.random(size)})

    monkeypatch.setattr(executors, "PROCESSES_FROM", 0)
    assert run_toys(task, 9, 0, 1, workers=2).stacked["x"].size == 9


def test_the_task_is_sent_again_only_to_a_worker_that_lacks_it():
    class Forgetful(ThreadPoolExecutor.__base__):
        _max_workers, sent = 1, 0

        def submit(self, function, name, payload, batch):
            self.sent += payload is not None
            if batch.blocks[0].first == 10:
                executors._received.clear()
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(function, name, payload, batch)

    def task(rng, size):
        return Outcome({"x": rng.random(size)})

    pool = Forgetful()
    assert np.array_equal(
        run_toys(task, 16, 0, 1, executor=pool).stacked["x"], run_toys(task, 16, 0, 1).stacked["x"]
    )
    assert 2 <= pool.sent <= 5


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_dask_cluster_gives_the_serial_toys_even_if_a_worker_is_killed():
    distributed = pytest.importorskip("distributed")
    # Without an address, the scheduler still serves HTTP on port 8787.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        cluster.get_client() as client,
    ):
        wanted = to_json(run(20_000, workers=1))
        assert to_json(run(20_000, executor=client)) == wanted
        (address, victim), _ = client.run(os.getpid).items()
        before, killed = cluster.scheduler.n_tasks, threading.Event()

        def kill():
            while (
                cluster.scheduler.n_tasks < before + 8
                or not cluster.scheduler.workers[address].processing
            ):
                time.sleep(0.001)
            os.kill(victim, signal.SIGKILL)
            killed.set()

        threading.Thread(target=kill, daemon=True).start()
        assert to_json(run(20_000, executor=client)) == wanted
        assert killed.is_set()

        from click.testing import CliRunner

        from hepgof.cli import main

        spectrum = '{"counts": [9, 7, 4, 3], "edges": [0, 1, 2, 3, 4]}'
        command = ["gof", "-", "-b", "Exponential", "--toys", "9000"]
        remote = CliRunner().invoke(
            main, [*command, "--scheduler", cluster.scheduler_address], input=spectrum
        )
        assert remote.exit_code == 0
        assert remote.stdout == CliRunner().invoke(main, command, input=spectrum).stdout


def stored(path):
    try:
        with closing(sqlite3.connect(path)) as database:
            return database.execute("SELECT count(*) FROM hepgof_blocks").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_and_resumed_run_equals_an_unbroken_one(tmp_path, how):
    path, here = tmp_path / "toys.db", Path(__file__).parent
    script = (
        f"import signal, sys; sys.path[:0] = {[str(here), str(here.parent)]}; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); from test_runner import run; "
        f"run(20_000, workers=1, checkpoint={str(path)!r})"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as process:
        while not stored(path) and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(how)
    saved = stored(path)
    assert to_json(run(20_000, checkpoint=path)) == to_json(run(20_000))
    assert 0 < saved < stored(path)


def test_a_checkpoint_spares_its_own_blocks_and_no_others(tmp_path):
    calls = []

    def task(scale):
        return lambda rng, size: (
            calls.append(size) or Outcome({"x": scale * rng.random(size)}, {"n": np.array([size])})
        )

    first = run_toys(task(1), 100, 0, 10, checkpoint=tmp_path / "c")
    calls.clear()
    again = run_toys(task(1), 100, 0, 10, checkpoint=tmp_path / "c")
    assert (len(calls), again.summed["n"]) == (1, 100)
    assert np.array_equal(
        run_toys(task(2), 100, 0, 10, checkpoint=tmp_path / "c").stacked["x"],
        2 * first.stacked["x"],
    )
    (notes := tmp_path / "notes").write_text("not a database, and not to be lost")
    with pytest.raises(InputError, match="checkpoint"):
        run_toys(task(1), 100, 0, 10, checkpoint=notes)
    assert notes.read_text() == "not a database, and not to be lost"


def test_progress_goes_to_standard_error(capsys):
    run(100, progress=True)
    out, err = capsys.readouterr()
    assert (out, "100%" in err) == ("", True)


def test_p_values_count_ties_and_cover_failed_toys():
    found = tail(np.arange(100.0), 90)
    assert found.pvalue == 11 / 101
    assert found.interval == pytest.approx(stats.binomtest(10, 100).proportion_ci(0.6827))
    wider = tail(np.arange(100.0), 90, failed=1).interval
    assert wider[0] < found.interval[0] < found.interval[1] < wider[1]
    with pytest.raises(hepgof.FitError, match="more than 1%"):
        require_few_failed(2, 100)


@pytest.mark.parametrize(
    "options", [{"toys": -1}, {"toys": 10**9}, {"seed": -1}, {"workers": 0}, {"executor": 3}]
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        run(**options)


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="worker"):
        run(worker=2)
