import html
import http.server
import os
import re
import shutil
import subprocess
import threading

import numpy as np
import pytest
from cases import HOSTILE, MU, envelope_model, falling, sample, workspace
from results import NAMES, result

import hepgof
from hepgof import InputError
from hepgof.reporting.verdict import findings


def hostile():
    rate = (HOSTILE, "normsys", {"lo": 0.99, "hi": 1.01})
    channels = {
        HOSTILE: ([1300, 700, 900], sample("b", [1000] * 3, rate)),
        "CR": ([1e5], sample("b", [9e4], rate)),
    }
    return hepgof.gof(workspace(channels), toys=100)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    results = {
        HOSTILE: hostile(),
        **{name: result(name) for name in ("envelope", "bias", "scan", "limit")},
    }
    return hepgof.report(
        results,
        tmp_path_factory.mktemp("report") / "review.html",
        title=HOSTILE,
        style="ATLAS",
        command="hepgof report <input>",
    )


def test_the_verdict_comes_first_and_the_record_last(page):
    text = page.read_text(encoding="utf-8")
    marks = [
        "Needs a look",
        "does not describe the data",
        "Pulled by more",
        "Passed",
        "Goodness of fit",
        "hepgof report &lt;input&gt;",
        "seed=0",
        "iminuit",
    ]
    assert [text.index(mark) for mark in marks] == sorted(text.index(mark) for mark in marks)
    assert len(list(page.with_name("review_files").glob("*.pdf"))) == text.count("<img") > 10


def test_names_stay_text(page):
    text = page.read_text(encoding="utf-8")
    assert "<b>" not in text
    assert html.escape("<b>SR_1 & 50%</b>") in text
    assert "\x1b" not in text + str(hostile())
    assert "<b>SR_1 & 50%</b> [red]" in str(hostile())


def test_a_browser_finds_every_figure_and_asks_for_nothing_else(page, tmp_path):
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if browser is None:
        pytest.skip("Chromium is not installed")
    probe = """<link rel="icon" href="data:,">
        <iframe src="/review.html" onload="document.body.textContent = 'widths:' +
        [...this.contentDocument.images].map(i => i.naturalWidth) + ' resources:' +
        this.contentWindow.performance.getEntriesByType('resource').length"></iframe>"""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(probe.encode() if self.path == "/" else page.read_bytes())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
        flags += " disable-component-update disable-sync dump-dom"
        command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
        command += ["--no-sandbox"] * (os.geteuid() == 0)
        shown = subprocess.run(
            [*command, f"http://127.0.0.1:{server.server_port}/"],
            capture_output=True,
            text=True,
            timeout=120,
            check=True,
        )
        server.shutdown()
    widths, resources = re.search(r"widths:([\d,]+) resources:(\d+)", shown.stdout).groups()
    assert len(widths.split(",")) == len(list(page.with_name("review_files").glob("*.pdf")))
    assert min(map(int, widths.split(","))) > 500
    assert (requests, resources) == (["/", "/review.html"], "0")
    assert not re.search(
        r"""(src|href)=["'](?!data:|#)|url\(|@import|<script""", page.read_text(encoding="utf-8")
    )


def test_the_tables_compile_in_latex(page, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("LaTeX is not installed")
    greek = hepgof.fit(
        hepgof.spectrum(
            falling(),
            background=hepgof.shapes.Exponential(),
            name="\u03b3\u03b3 \u2192 \u00b5\u00b2 \u4fe1",
        )
    )
    tables = [
        path.read_text(encoding="utf-8") for path in page.with_name("review_files").glob("*.tex")
    ]
    tables += [table.latex() for each in (greek, *map(result, NAMES)) for table in each.tables()]
    body = "\\clearpage\n".join(tables)
    (tmp_path / "note.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", encoding="utf-8"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=batchmode", "note"],
        cwd=tmp_path,
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, (tmp_path / "note.log").read_text(errors="replace")[-600:]


def test_a_blind_report_holds_nothing_from_the_window(tmp_path):
    def written(hidden):
        counts, edges = falling(20)
        counts[5:7] = hidden
        found = hepgof.gof(envelope_model((counts, edges), blind=(120, 128)), tests="ks", toys=20)
        return hepgof.report(found, tmp_path / "r.html").read_bytes()

    assert written(np.nan) == written(7777)


@pytest.mark.parametrize("name", NAMES)
def test_every_result_of_a_question_gets_a_verdict(name):
    assert bool(list(findings(result(name)))) == (name not in ("fit_many", "tracks", "yields"))


def test_verdicts_point_at_what_is_wrong():
    exact = workspace({"c": ([100] * 9, sample("b", [100] * 9, MU))})
    assert ("look", "The fit is too good: the uncertainties may be too large.") in findings(
        hepgof.gof(exact)
    )
    assert next(findings(hepgof.gof(exact, toys=0))).kind == "look"
    assert next(findings(hepgof.scan(exact, [1.0], toys=20))).kind == "look"


def test_bad_reports_are_explained(tmp_path):
    with pytest.raises(InputError, match="needs results"):
        hepgof.report([], tmp_path / "r.html")
    with pytest.raises(InputError, match="unknown style"):
        hepgof.report([result("limit")], tmp_path / "r.html", style="Belle")
    assert not list(tmp_path.iterdir())
