import json

import interface
import pytest
from interface import OPTIONAL, REQUIRED, breaks

RECORDED = {"Model.fit": {"data #0": REQUIRED, "k": "10", "seed": OPTIONAL}}
NEW_DEFAULT = {"Model.fit": {"data #0": REQUIRED, "k": "20", "seed": OPTIONAL}}
UPGRADING = "# Changelog\n\n## Unreleased\n\n### Gains\n\n- Speed.\n\n### Upgrading\n\n"


def test_all_that_was_public_still_is_and_what_is_new_is_recorded():
    recorded, current = json.loads(interface.RECORD.read_text("utf-8")), interface.interface()
    assert list(breaks(recorded, current, interface.read_changelog())) == []
    assert current == recorded, "run tests/saved/interface.py"


def test_a_parameter_is_recorded_with_its_place_and_default():
    def fit(data, k=10, *, rate=1e-3, clock=print, _weight=None, **others): ...

    assert interface._parameters(fit) == {"data #0": REQUIRED, "k #1": "10", "rate": "0.001", "clock": OPTIONAL}


@pytest.mark.parametrize(
    ("parameters", "count"),
    [
        ({"data #0": OPTIONAL, "k": "10", "seed": "0", "new": OPTIONAL}, 0),
        ({"data #0": REQUIRED, "k #1": "10", "seed": OPTIONAL}, 0),
        ({"data #0": REQUIRED, "k": "10"}, 1),
        ({"data #0": REQUIRED, "k": "20", "seed": OPTIONAL}, 1),
        ({"data #0": REQUIRED, "k": OPTIONAL, "seed": OPTIONAL}, 1),
        ({"data #1": OPTIONAL, "k": "10", "seed": OPTIONAL}, 1),
        ({"data #0": REQUIRED, "k": "10", "seed": REQUIRED, "new": REQUIRED}, 2),
    ],
)
def test_a_loss_a_move_a_new_default_or_a_new_demand_is_a_break(parameters, count):
    assert len(list(breaks(RECORDED, {"Model.fit": parameters, "Model.new": {}}, ""))) == count


@pytest.mark.parametrize(
    ("changelog", "is_accepted"),
    [
        (UPGRADING + "- `Model.fit` gives 20 items. For 10,\n  pass `k=10`.\n\n## 0.1.0\n", True),
        (UPGRADING + "- Call `Model.fit(data, k=10)`.", True),
        (UPGRADING + "- `Model.fit` is faster.\n- `Model.load` lost `k`.", False),
        (UPGRADING + "- `Model.fit_transform` lost `k`.", False),
        (UPGRADING + "- Model.fit has a new k.", False),
        (UPGRADING + "## 0.1.0\n\n### Upgrading\n\n- `Model.fit(k=10)`", False),
        (UPGRADING.replace("Speed", "`Model.fit(k=10)`"), False),
        (UPGRADING.replace("Unreleased", "0.2.0") + "- `Model.fit(k=10)`", False),
    ],
)
def test_a_change_is_accepted_only_with_an_unreleased_upgrade_step_that_names_it(changelog, is_accepted):
    assert (list(breaks(RECORDED, NEW_DEFAULT, changelog)) == []) == is_accepted


@pytest.mark.parametrize(
    ("name", "step", "near_miss"),
    [
        ("recsys_emb.core.Model", "Model", "Model.fit"),
        ("recsys-emb fit", "recsys-emb fit DATA", "fit"),
        ("GET /items", "GET /items?q=", "GET /items/{id}/similar"),
    ],
)
def test_a_removal_needs_its_whole_name(name, step, near_miss):
    assert not list(breaks({name: {}}, {}, f"{UPGRADING}- `{step}`"))
    assert list(breaks({name: {}}, {}, f"{UPGRADING}- `{near_miss}`"))


def test_the_script_records_a_change_only_once_it_has_its_step(monkeypatch, write, tmp_path):
    monkeypatch.setattr(interface, "RECORD", write(json.dumps(RECORDED), "interface.json"))
    monkeypatch.setattr(interface, "CHANGELOG", tmp_path / "CHANGELOG.md")
    with pytest.raises(SystemExit, match="k was 10, and is 20"):
        interface.record(NEW_DEFAULT)
    assert json.loads(interface.RECORD.read_text()) == RECORDED
    write(UPGRADING + "- Call `Model.fit(k=10)`.", "CHANGELOG.md")
    interface.record(NEW_DEFAULT)
    assert json.loads(interface.RECORD.read_text()) == NEW_DEFAULT
