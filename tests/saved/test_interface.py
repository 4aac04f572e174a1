import json

import pytest
from interface import RECORD, REQUIRED, breaks, interface


def test_all_that_was_public_still_is_and_what_is_new_is_recorded():
    recorded, now = json.loads(RECORD.read_text()), interface()
    assert list(breaks(recorded, now)) == []
    assert now == recorded, "run tests/saved/interface.py"


@pytest.mark.parametrize(
    ("now", "count"),
    [
        ({"f": {"a": "0", "k": "10", "new": "None"}, "g": {}}, 0),
        ({}, 1),
        ({"f": {"a": REQUIRED}}, 1),
        ({"f": {"a": REQUIRED, "k": "20"}}, 1),
        ({"f": {"a": REQUIRED, "k": REQUIRED, "new": REQUIRED}}, 2),
    ],
)
def test_a_loss_a_new_default_or_a_new_demand_is_a_break(now, count):
    assert len(list(breaks({"f": {"a": REQUIRED, "k": "10"}}, now))) == count
