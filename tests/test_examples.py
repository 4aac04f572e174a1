import runpy
import sys
from pathlib import Path

import pytest
import torch
from device_jobs import shorten_searches

from recsys_emb.tabular import training

ROOT = Path(__file__).resolve().parents[1]
REAL_FILES = {"glove_lstm.py": "word-vectors/glove.6B.50d.top10k.txt", "first_model.py": "filmtrust/ratings.txt"}
pytestmark = pytest.mark.filterwarnings("ignore:Glyph .* missing from")  # where there is no Japanese font


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs_and_its_own_assertions_hold(script, capsys, monkeypatch, request, tmp_path):
    monkeypatch.chdir(tmp_path)
    shorten_searches(monkeypatch)
    monkeypatch.setattr(training, "MAX_EPOCHS", 8)
    monkeypatch.setattr(sys, "argv", [script.name])
    if script.name in REAL_FILES:
        sys.argv.append(str(request.getfixturevalue("real_data") / REAL_FILES[script.name]))
    with torch.random.fork_rng():
        runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def test_the_sample_is_what_its_script_makes(sample):
    tables = runpy.run_path(str(sample / "make_sample.py"))["make_sample"]()
    for name, table in tables.items():
        assert (sample / name).read_text("utf-8") == table.to_csv(index=False, lineterminator="\n")
