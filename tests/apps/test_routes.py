from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st
from odd_text import MARKUP, ODD_IDS
from servers import serving

from recsys_emb import Recommender
from recsys_emb.apps.server.guards import MAX_BODY_BYTES


def as_items(table):
    if "similar_id" in table:
        table = table.assign(item_id=table.similar_id)
    return table.drop(columns=["user_id", "similar_id"], errors="ignore").to_dict("records")


@pytest.mark.parametrize("safe", ["", "/"])
@pytest.mark.parametrize("key", ODD_IDS)
def test_any_id_gets_the_librarys_answer(server, model, key, safe):
    lists = server.items(f"/users/{quote(key, safe)}/recommendations")
    assert lists == as_items(model.recommend(key)) and lists[0]["source"] == "personal"
    assert server.items(f"/items/{quote(key, safe)}/similar?k=3") == as_items(model.similar_items(key, 3))
    assert server.items("/recommendations", {"items": [key]}) == as_items(model.recommend_for([key]))


@pytest.mark.parametrize(
    "options",
    [
        {"k": 1000},
        {"only": ["a/b", "n11", "n12", "unknown"], "exclude": ["n12"]},
        {"k": 3, "diversity": 0.9, "explain": True},
    ],
)
def test_filters_and_reasons_are_the_librarys(server, model, options):
    expected, path = as_items(model.recommend("n21", **options)), "/users/n21/recommendations"
    assert server.items(f"{path}?{urlencode(options, doseq=True)}") == server.items(path, options) == expected
    assert expected != server.items(path)
    basket = {"items": ["n15", "unknown", "007"], **options}
    assert server.items("/recommendations", basket) == as_items(model.recommend_for(**basket))


def test_repeats_and_the_filters_of_similar_items(server, model):
    assert server.items("/users/n21/recommendations?repeats=true") == as_items(model.recommend("n21", repeats=True))
    assert [item["item_id"] for item in server.items("/items/7/similar?only=n30&only=n31&exclude=n30")] == ["n31"]
    assert server.items("/recommendations", {"items": [], "only": []}) == []
    assert server.items("/recommendations", {"items": [], "only": [7.0, "tea, green"]})[0]["item_id"] == "7"


def test_a_stranger_and_an_empty_basket_get_popular_items_marked_so(server):
    lists = server.items("/users/nobody/recommendations")
    assert lists == server.items("/recommendations", {"items": []}) and {item["source"] for item in lists} == {
        "popular"
    }


def test_integer_ids_are_taken_in_either_form_and_given_as_text(clubs, tmp_path):
    Recommender("neighbours", penalty=9).fit(clubs + 2**53).save(tmp_path / "a.model")
    with serving(tmp_path / "a.model") as server:
        as_number, as_text = ({"items": [kind(2**53 + 1)], "explain": True} for kind in (int, str))
        first = server.items("/recommendations", as_number)[0]
        assert first == server.items("/recommendations", as_text)[0] and first["because"] == ["9007199254740993"]
        assert first.keys() == {"item_id", "rank", "score", "source", "because"} and isinstance(first["item_id"], str)
        assert server.items("/items?q=9007199254740993") == [{"item_id": "9007199254740993"}]


def test_a_method_that_has_no_similar_items_says_so(clubs, tmp_path):
    Recommender("popular").fit(clubs).save(tmp_path / "a.model")
    with serving(tmp_path / "a.model") as server:
        status, answer = server.send("/items/1/similar")
        assert status == 422 and "has no similar items" in answer["detail"]


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("5〜9", ["５～９", MARKUP]),
        ("らて", ["抹茶ラテ"]),
        ("ﾗﾃ 抹茶", ["抹茶ラテ"]),
        ("LAIT cafe", ["Café au lait"]),
        ("$5 to", [MARKUP]),
        (".*", []),
    ],
)
def test_a_search_ignores_case_width_accents_and_kana(server, words, found):
    assert [item["name"] for item in server.items(f"/items?q={quote(words)}")] == found


def test_a_search_gives_the_exact_id_and_then_the_most_popular(server, model):
    assert [item["item_id"] for item in server.items("/items?k=40")] == model.catalogue().index.tolist()
    found = [item["item_id"] for item in server.items("/items?q=7")]
    assert found[0] == "7" and {"007", "n17"} < set(found) and len(set(found)) == len(found)


def test_a_search_is_the_librarys_in_python_and_in_the_command(server, model, model_file, command):
    expected = model.search("things", 3, user="n21")
    answer = {"items": as_items(expected.drop(columns="rank")), "total": 34}
    assert server.send("/items?q=things&k=3&user=n21") == (200, answer) != server.send("/items?q=things&k=3")
    printed = command(f"search {model_file} things -k 3 --user n21")
    assert printed.out == expected.to_csv(index=False) and printed.err == "3 of 34 matching items\n"


def test_a_baskets_answer_says_what_did_not_count(server):
    for user, is_unknown in ((None, False), ("n21", False), ("nobody", True)):
        _, answer = server.send("/recommendations", {"items": ["gone", "n15"], "user": user})
        assert answer["unknown_items"] == ["gone"] and answer["unknown_user"] is is_unknown


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/items/none/similar", None, 404, "Unknown item 'none'"),
        ("/users/none/recommendations?unknown=raise", None, 404, "Unknown user 'none'"),
        ("/users/7", None, 404, "no such route"),
        ("/users/7/recommendations?k=0", None, 422, "k: Input should be greater than or equal to 1. It is '0'"),
        ("/users/7/recommendations?k=1001", None, 422, "1000"),
        ("/users/7/recommendations?k=101&explain=1", None, 422, "explain: It must be false where k is over 100"),
        ("/users/7/recommendations?k=ten&explain=1", None, 422, "k: "),
        ("/users/7/recommendations?diversity=nan", None, 422, "diversity: "),
        ("/users/7/recommendations?exlude=7", None, 422, "no parameter 'exlude'"),
        ("/users/7/recommendations?exclude=n10,n11", None, 422, "only=1&only=2"),
        ("/users/7/recommendations?exclude=n10", {}, 422, "Move those in the URL"),
        ("/recommendations?items=7", None, 405, "takes POST"),
        ("/recommendations", {"items": [2.0**53]}, 422, "text or a whole number"),
        ("/items?q=" + "a" * 201, None, 422, "q: "),
        ("/recommendations", {}, 422, "items: Field required"),
        ("/recommendations", {"items": "7"}, 422, "items: "),
        ("/recommendations", {"items": [None]}, 422, "items.0: "),
        ("/recommendations", {"items": ["\ud800"]}, 422, "items.0: "),
        ("/recommendations", {"items": ["7"] * 1001}, 422, "1000"),
        ("/recommendations", {"items": [], "k": True}, 422, "k: "),
        ("/recommendations", {"items": [], "k": float("nan")}, 422, "k: "),
        ("/recommendations", {"items": [], "only": "stock.csv"}, 422, "only: "),
        ("/recommendations", "{", 422, "not JSON"),
        ("/recommendations", "[]", 422, "JSON object"),
        ("/recommendations", '{"items": ["犬"]}'.encode("cp932"), 422, "UTF-8"),
        pytest.param("/recommendations", "[" * 10**5, 422, "nested", id="deep"),
        pytest.param("/recommendations", " " * (MAX_BODY_BYTES + 1), 413, "1,048,576 bytes", id="large"),
        pytest.param("/users/7/recommendations", [b" " * 2**16] * 200, 413, "1,048,576 bytes", id="chunked"),
    ],
)
def test_bad_input_gets_its_status_and_a_message(server, path, body, status, message):
    found, answer = server.send(path, body)
    assert found == status and message in answer["detail"]


def test_a_body_sent_as_a_form_is_told_which_header_it_lacks(server):
    status, answer = server.send("/recommendations", {"items": []}, Content_Type="application/x-www-form-urlencoded")
    assert status == 422 and "Content-Type: application/json" in answer["detail"]


TEXT = st.text(st.characters(exclude_categories=()), max_size=6) | st.sampled_from(ODD_IDS)
VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | TEXT, st.lists, max_leaves=4)
KEYS = st.sampled_from(["k", "only", "exclude", "diversity", "explain", "repeats", "unknown", "q"])


@given(TEXT, st.lists(TEXT | st.integers()), st.dictionaries(KEYS | TEXT, VALUES, max_size=2))
def test_input_never_causes_a_server_error(server, key, items, options):
    key, query = quote(key, errors="surrogatepass"), urlencode(options, doseq=True, errors="surrogatepass")
    paths = [f"/users/{key}/recommendations?{query}", f"/items/{key}/similar?{query}", f"/items?q={key}"]
    posts = [("/recommendations", {"items": items, **options}), (f"/users/{key}/recommendations", options)]
    for status, answer in [*map(server.send, paths), *(server.send(*each) for each in posts)]:
        assert status == 200 or (status in (404, 422) and isinstance(answer["detail"], str))


def test_openapi_has_every_route_and_the_fields_of_their_answers(server):
    description = server.send("/openapi.json")[1]
    assert {path: list(methods) for path, methods in description["paths"].items()} == {
        "/rank": ["post"],
        "/vector": ["post"],
        "/users/{user_id}/recommendations": ["get", "post"],
        "/recommendations": ["post"],
        "/items/{item_id}/similar": ["get"],
        "/items/{item_id}/audience": ["get", "post"],
        "/items": ["get"],
        "/health": ["get"],
    }
    fields = description["components"]["schemas"]["RecommendedItem"]["properties"]
    assert fields.keys() == server.items("/users/7/recommendations", {"explain": True, "rules": {"pin": []}})[0].keys()


def test_clients_at_once_each_get_their_own_answer(unfitted, sample, tmp_path):
    unfitted().fit(sample / "ratings.csv").save(tmp_path / "a.model")  # whose scores, unlike the clubs', do not tie
    calls = [(f"/users/{number % 30}/recommendations?k={2 + number % 2}",) for number in range(40)]
    calls += [(f"/items/{number}/similar",) for number in range(151, 171)]  # half of which are unknown
    calls += [("/recommendations", {"items": [101 + number] * (number % 3), "explain": True}) for number in range(40)]
    with serving(tmp_path / "a.model") as server, ThreadPoolExecutor(16) as pool:
        together = list(pool.map(lambda call: server.send(*call), calls))
        alone = [server.send(*call) for call in calls]
    for _, body in alone:
        for item in body.get("items", ()):
            item["score"] = pytest.approx(item["score"], abs=1e-6)  # a sum is rounded by the size of its batch
    assert together == alone


def test_live_events_and_ranking_are_the_librarys(server, model):
    visit = {"items": ["n15", "n35"], "user": "n21", "events": ["view", "dislike"]}
    expected = model.recommend_for(**visit, repeats=True, lookalikes=False)
    assert server.items("/recommendations", visit | {"repeats": True, "lookalikes": False}) == as_items(expected)
    ranked = server.items("/rank", visit | {"candidates": ["new", "n36", "n16"]})
    assert [(item["item_id"], item["score"] is None) for item in ranked] == [
        ("n16", False),
        ("n36", False),
        ("new", True),
    ]
    for wrong in ({"events": ["view"]}, {"events": "veiw"}, {"ratings": [5]}, {"ratings": [5, 1]}):
        assert server.send("/recommendations", visit | wrong)[0] == 422


def test_a_baskets_vector_comes_with_its_space_and_similar_items_take_diversity(server, model):
    item = model.catalogue().index[0]
    status, answer = server.send("/vector", {"items": [str(item)], "user": 7})
    assert status == 200 and answer["vector"] == pytest.approx(model.vector_for([item], user=7).tolist(), abs=1e-5)
    assert answer["space_id"] == model.summary().to_dict()["vectors"]["space_id"]
    expected = as_items(model.similar_items(item, diversity=0.9))
    assert server.items(f"/items/{quote(str(item), '')}/similar?diversity=0.9") == expected
