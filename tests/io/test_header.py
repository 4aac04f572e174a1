import pandas as pd
import pytest

from recsys_emb.io.header import find_header, is_first_row_header

WORDS = ["tea", "pot"] * 30


@pytest.mark.parametrize(
    ("column", "options", "expected"),
    [
        (["key", "A1", "A2"], {"are_ids": True}, True),
        (["key", *WORDS], {"are_ids": True}, True),
        (["2024", "tea"], {"are_ids": False, "given_names": ["2024"]}, True),
        (["A0", "A1", "A2"], {"are_ids": True}, False),
        (["key", "A1", "A2"], {"are_ids": True, "known_ids": ["key"]}, False),
        (["2024", "tea"], {"are_ids": False}, False),
        (WORDS, {"are_ids": False}, False),
        (["x1", "tea"], {"are_ids": False}, None),
        (["key", *WORDS[:10]], {"are_ids": True}, None),
    ],
)
def test_whole_columns_show_whether_the_first_row_is_a_header(column, options, expected):
    assert is_first_row_header(pd.DataFrame({0: column}), **options) is expected


def test_a_known_id_is_never_the_header_of_a_list_but_may_be_that_of_a_table():
    assert find_header([["book"], ["7"]], []).names == ["book"]
    assert find_header([["book"], ["7"]], [], known_ids=["book"]).names is None
    assert find_header([["book", "price"], ["tea", "7"]], [], known_ids=["book"]).names == ["book", "price"]
