import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from click.testing import CliRunner

from hepgof.cli import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|console|text)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


def numbers(text):
    return [float(each) for each in re.findall(r"[-+]?\d+\.\d+", text)]


@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")
@pytest.mark.usefixtures("pyhf_backend")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace, printed = {}, ""
    for kind, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if kind == "python":
            exec(compile(code, page.name, "exec"), namespace)
            printed = capsys.readouterr().out
            plt.close("all")
        elif kind == "text":
            assert numbers(printed) == pytest.approx(numbers(code), abs=0.015)
        else:
            for command in re.findall(r"^\$ hepgof (.*)", code, re.MULTILINE):
                done = CliRunner().invoke(main, shlex.split(command, comments=True))
                assert done.exit_code == 0, (command, done.output)
