"""Rules, audiences, refits and comparisons, from the command and the server."""

import io
import json
import shutil
from pathlib import Path
from urllib.parse import urlencode

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from servers import serving

from recsys_emb import Recommender

ALS = "--method als --dim 4 --penalty 9 --confidence 9 --epochs 3"
RULES = {"where": {"in_stock": True}, "cap": {"shelf": 1}, "boost": "margin", "pin": [101]}


@pytest.fixture(scope="module")
def shop_file(sample, unfitted, tmp_path_factory):
    stock = pd.read_csv(sample / "stock.csv").assign(since=pd.Timestamp("2025-01-02"))
    model = unfitted(rules={"where": {"item_id": {"not": 102}}}).fit(sample / "ratings.csv", items=sample / "items.csv")
    model.update(items=stock[:-1]).save(path := tmp_path_factory.mktemp("shop") / "shop.model")
    return path


@pytest.fixture
def shop(command, sample, shop_file):
    shutil.copytree(sample, "data")
    Path("rules.json").write_text(json.dumps(RULES))
    return Recommender.load(shutil.copy(shop_file, "shop.model"))


def test_the_commands_give_what_the_calls_do(shop, command):
    options, flags = {"rules": RULES, "columns": ["price", "shelf"]}, "--rules rules.json --columns price,shelf"
    cases = {
        f"recommend shop.model 1 2 --novelty 0.5 {flags}": shop.recommend([1, 2], novelty=0.5, **options),
        f"recommend shop.model --basket 111 {flags}": shop.recommend_for([111], **options),
        f"similar shop.model 111 {flags}": shop.similar_items(111, **options),
        f"rank shop.model 111 112 101 --user 1 {flags}": shop.rank([111, 112, 101], user=1, **options),
        "recommend shop.model 1 -k 99 --rules none": shop.recommend(1, 99, rules=False),
        """recommend shop.model 1 --rules '{"pin": [160]}'""": shop.recommend(1, rules={"pin": [160]}),
        "audience shop.model 101 102 -k 5": shop.audience([101, 102], 5),
    }
    for line, expected in cases.items():
        assert_frame_equal(pd.read_csv(io.StringIO(command(line).out)), expected, check_dtype=False)
    assert "more than once" in command("audience shop.model 101 --exclude a.csv --exclude b.csv", status=2).err
    assert "lists are empty" in command("""recommend shop.model --rules '{"where": {"shelf": "teas"}}'""").err
    assert "'cost'" in command("recommend shop.model --columns cost", status=2).err


def test_a_nightly_job_saves_rules_and_refits(shop, command):
    def facts():
        return Recommender.load("new.model").summary().to_dict()

    command(f"""fit data/ratings.csv {ALS} --rules '{{"pin": [105]}}' -o new.model""")
    first = facts()
    command('update new.model --items data/stock.csv --rules \'{"boost": "margin"}\'')
    command("fit data/ratings.csv --like new.model --items data/items.csv -o new.model")
    assert first["rules"] == {"pin": [105]} and facts()["rules"] == {"boost": "margin"}
    assert facts()["vectors"] == first["vectors"] and facts()["chosen"]["refits"] == 1
    command("update new.model --rules none")
    assert facts()["rules"] == {}
    assert "Leave out --effort" in command("fit data/ratings.csv --like new.model --effort quick -o b", status=2).err


def test_compare_takes_functions_and_writes_its_report_and_splits(shop, command, monkeypatch):
    Path("outside.py").write_text("def tea(train, users, k):\n    return {user: [101, 102] for user in users}\n")
    monkeypatch.syspath_prepend(".")
    flags = "--method popular --function outside:tea --windows 2 -k 5 -k 2 --report a.html --splits splits --json"
    found = json.loads(command(f"compare data/ratings.csv {flags}").out)
    assert found["models"] == ["popular", "outside:tea"] and found["k"] == [5, 2]
    assert pd.read_parquet("splits/window_2_test.parquet").user_id.nunique() == found["windows"][1]["users"]
    assert "outside:tea" in Path("a.html").read_text()


def test_the_server_takes_rules_and_gives_audiences(shop):
    body = {"rules": RULES, "columns": ["price", "since"]}
    with serving(Path("shop.model")) as server:
        query = urlencode({"rules": json.dumps(RULES), "columns": body["columns"]}, doseq=True)
        cases = [
            (server.items(f"/users/1/recommendations?{query}"), shop.recommend(1, **body)),
            (server.items("/users/1/recommendations", body | {"novelty": 1}), shop.recommend(1, novelty=1, **body)),
            (server.items("/recommendations", body | {"items": [111]}), shop.recommend_for([111], **body)),
            (server.items("/rank", body | {"candidates": [111, 101]}), shop.rank([111, 101], **body)),
            (server.items(f"/items/111/similar?{query}"), shop.similar_items(111, **body)),
        ]
        for items, table in cases:
            expected = zip(table.get("similar_id", table.item_id).astype(str), table.pinned, table.price, strict=True)
            assert [(item["item_id"], item["pinned"], item["price"]) for item in items] == list(expected)
            assert items[0]["since"] == "2025-01-02T00:00:00"
        (blank,) = server.items("/rank", {"candidates": [160, 102], "columns": ["price", "since", "margin"]})
        assert [blank["price"], blank["since"], blank["margin"]] == [None] * 3
        assert len(server.items("/users/new/recommendations?k=99&rules=false")) == 60

        expected = shop.audience(101, 4).user_id.astype(str).tolist()
        assert [user["user_id"] for user in server.send("/items/101/audience?k=4")[1]["users"]] == expected
        users = server.send("/items/101/audience", {"k": 3, "exclude": expected[:1]})[1]["users"]
        assert [user["user_id"] for user in users] == expected[1:] and set(users[0]) == {"user_id", "rank", "score"}
        assert server.send("/items/999/audience")[0] == 404
        for rules in ("rules.json", '"rules.json"', [1], {"where": {"cost": 1}}, {"cap": 2}):
            assert server.send("/users/1/recommendations", {"rules": rules})[0] == 422


def test_a_server_that_is_open_to_anyone_tells_neither_users_nor_margins(shop):
    with serving(Path("shop.model"), is_open=True) as server:
        asks = ["/items/101/audience", "/users/1/recommendations?columns=margin", "/items/101/similar?rules=false"]
        assert [server.send(path)[0] for path in asks] == [403] * 3
        assert len(server.items("/users/new/recommendations?k=99")) == 59
