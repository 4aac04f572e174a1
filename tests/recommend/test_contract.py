"""What every method must do, on data whose right answer is known."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from named_methods import METHODS
from pandas.testing import assert_frame_equal

from recsys_emb import Recommender, SettingError, UnknownIdError

PAIR = ["user_id", "item_id"]
NAMES = pd.DataFrame({"item_id": range(39), "title": [f"作品 {item}" for item in range(39)]})
PERSONAL = [method for method in METHODS if method != "popular"]
WITH_VECTORS = ["auto", "als", "two-tower", "sequence"]


def only_for(methods):
    return pytest.mark.parametrize("method", methods, indirect=True)


@pytest.fixture(scope="module", params=METHODS)
def method(request):
    return request.param


@pytest.fixture(scope="module")
def model(method, clubs):
    return Recommender(method, dim=15, device="cpu").fit(clubs, items=NAMES)


def seen(clubs, user):
    return clubs.item_id[clubs.user_id == user].tolist()


def unseen(clubs, user):
    return sorted(set(range(40)) - set(seen(clubs, user)))


@only_for(PERSONAL)
def test_users_get_the_rest_of_their_club_on_every_path(method, clubs, device):
    lists = Recommender(method, dim=16, device=device).fit(clubs).recommend(k=3)
    assert len(lists) == 360
    assert (lists.item_id // 10 == lists.user_id % 4).mean() > 0.97


def test_the_form_of_a_result(model, clubs):
    lists = model.recommend(k=5)
    assert list(lists) == ["user_id", "item_id", "rank", "score", "source", "name"]
    assert lists.user_id.tolist() == np.repeat(range(120), 5).tolist()
    assert lists["rank"].tolist() == [1, 2, 3, 4, 5] * 120
    assert lists.groupby("user_id").score.is_monotonic_decreasing.all()
    assert lists.merge(clubs).empty and not lists.duplicated(PAIR).any() and set(lists.source) == {"personal"}
    assert lists["name"].tolist() == [f"作品 {item}" if item < 39 else "" for item in lists.item_id]


def test_users_come_in_the_order_asked_once_each_and_as_when_asked_alone(model):
    together = model.recommend([42, "7", 7, "42", 3], k=4)
    assert together.user_id.unique().tolist() == [42, 7, 3]
    alone = pd.concat([model.recommend(user, k=4) for user in ("42", np.int32(7), 3.0)], ignore_index=True)
    assert_frame_equal(together, alone, atol=1e-6)  # a sum is rounded by the size of its batch


def test_no_users_give_no_rows(model):
    assert_frame_equal(model.recommend([]), model.recommend(1).head(0))


def test_an_unknown_user_gets_popular_items_marked_so_or_raises(model, clubs):
    lists = model.recommend(["007", 7, 999], k=40)
    assert lists.drop_duplicates("user_id")[["user_id", "source"]].to_numpy().tolist() == [
        ["007", "popular"],
        [7, "personal"],
        [999, "popular"],
    ]
    assert lists.score[:40].tolist() == clubs.item_id.value_counts()[lists.item_id[:40]].tolist()
    with pytest.raises(UnknownIdError, match="Unknown user '007'"):
        model.recommend([7, "007"], unknown="raise")


def test_candidates_do_not_switch_off_the_seen_filter_and_are_not_padded(model, clubs):
    a, (b, c) = seen(clubs, 0)[0], unseen(clubs, 0)[-2:]
    assert sorted(model.recommend(0, only=[a, b, b, str(c), "no such item"]).item_id) == [b, c]
    assert sorted(model.recommend(0, only=[a, b], repeats=True).item_id) == [a, b]
    assert model.recommend(0, only=[]).empty


def test_exclusions_do_not_shorten_a_list(model):
    ranking = model.recommend(0, k=8).item_id.tolist()
    assert model.recommend(0, k=5, exclude=[*ranking[:3], "no such item"]).item_id.tolist() == ranking[3:]


def test_all_filters_combine_and_none_changes_a_score(model):
    users, only = [5, 6, "stranger"], list(range(0, 40, 2))
    full = model.recommend(users, k=1000)
    allowed = full[full.item_id.isin(only)]
    pairs = allowed.groupby("user_id", sort=False).head(2)[PAIR]
    expected = allowed.drop(pairs.index).groupby("user_id", sort=False).head(4)
    found = model.recommend(users, k=4, only=only, exclude=pairs)
    assert found[[*PAIR, "score"]].to_numpy().tolist() == expected[[*PAIR, "score"]].to_numpy().tolist()


@pytest.mark.parametrize("name", ["only", "exclude"])
def test_a_filter_is_not_ignored_when_its_path_is_given_as_text(model, write, name):
    with pytest.raises(SettingError, match=rf"{name}=.*pass Path\("):
        model.recommend(0, **{name: str(write("item_id\n1\n"))})


def test_a_pair_is_excluded_for_its_user_alone(model):
    pairs = pd.DataFrame({"item_id": [39, 39], "user_id": ["0", "absent"]})
    assert model.recommend([0, 4], only=[39], exclude=pairs).user_id.tolist() == [4]


def test_score_agrees_with_the_lists(model):
    lists = model.recommend([3, 4, "stranger"], k=40, repeats=True).sample(frac=1, random_state=0)
    assert len(lists) == 120 and model.score(lists) == pytest.approx(lists.score.tolist(), abs=1e-6)
    assert model.score(lists.head(0)).shape == (0,)
    with pytest.raises(KeyError, match="Unknown item 40"):
        model.score(pd.DataFrame([(1, 40)]))


def test_a_basket_is_treated_as_the_user_who_has_it(model, clubs):
    basket = model.recommend_for([*seen(clubs, 9), "no such item"], k=40)
    assert_frame_equal(basket, model.recommend(9, k=40).drop(columns="user_id"), check_exact=True)
    assert model.recommend_for(0, only=[0, 1, 2], exclude=[2]).item_id.tolist() == [1]


@pytest.mark.parametrize("basket", [[], ["no such item"]])
def test_a_basket_of_nothing_known_gets_popular_items(model, basket):
    assert_frame_equal(model.recommend_for(basket), model.recommend("stranger").drop(columns="user_id"))


@only_for(PERSONAL)
def test_similar_items_are_the_rest_of_the_club(model):
    similar = model.similar_items(range(40), k=9)
    assert list(similar) == ["item_id", "similar_id", "rank", "score", "name"] and len(similar) == 360
    assert (similar.item_id // 10 == similar.similar_id // 10).all() and (similar.item_id != similar.similar_id).all()
    assert model.similar_items("0", only=[0, 1, 2], exclude=[2])[["similar_id", "name"]].to_numpy().tolist() == [
        [1, "作品 1"]
    ]
    with pytest.raises(UnknownIdError, match="Unknown item 'nothing'"):
        model.similar_items([0, "nothing"])


@only_for(WITH_VECTORS)
@pytest.mark.parametrize("kind", ["item", "user"])
def test_similarity_is_the_cosine_of_the_vectors(model, kind):
    vectors = getattr(model, f"{kind}_vectors")()
    assert vectors.shape == ({"item": 40, "user": 120}[kind], 15) and vectors.index.name == f"{kind}_id"
    unit = vectors.div(np.linalg.norm(vectors, axis=1), axis=0)
    cosines = (unit @ unit.loc[3]).drop(3)
    similar = getattr(model, f"similar_{kind}s")(3, k=5)
    np.testing.assert_allclose(similar.score, cosines.nlargest(5), atol=1e-5)
    np.testing.assert_allclose(similar.score, cosines[similar.similar_id], atol=1e-5)


@only_for(["als", "two-tower", "sequence"])
def test_a_score_is_the_dot_product_of_the_vectors(model):
    lists = model.recommend(k=40)
    products = model.user_vectors().loc[lists.user_id].to_numpy() * model.item_vectors().loc[lists.item_id].to_numpy()
    np.testing.assert_allclose(lists.score, products.sum(1), atol=1e-5)


@only_for(["neighbours", "popular"])
def test_asking_for_what_a_method_lacks_raises(model, method):
    for ask in (model.item_vectors, model.user_vectors, lambda: model.similar_users(1)):
        with pytest.raises(SettingError, match=f"'{method}' has no"):
            ask()


@only_for(WITH_VECTORS)
def test_fitting_again_leaves_nothing_stale(method, model, clubs):
    refitted = Recommender(method, dim=15, device="cpu").fit(clubs.head(300))
    refitted.similar_items(0), refitted.similar_users(0), refitted.recommend([0, "stranger"])
    refitted.fit(clubs, items=NAMES)
    assert refitted.similar_items(0).score.equals(model.similar_items(0).score)
    assert refitted.similar_users(0).equals(model.similar_users(0))
    assert refitted.recommend([0, "stranger"]).score.equals(model.recommend([0, "stranger"]).score)


def test_a_saved_or_pickled_model_gives_the_same_answers(model, tmp_path):
    model.save(tmp_path / "a.model")
    for copy in (Recommender.load(tmp_path / "a.model", device="cpu"), pickle.loads(pickle.dumps(model))):
        assert_frame_equal(copy.recommend([*range(120), "x"]), model.recommend([*range(120), "x"]), check_exact=True)
        assert copy.summary().to_dict() == model.summary().to_dict()
        copy.save(tmp_path / "b.model")
        assert (tmp_path / "a.model").read_bytes() == (tmp_path / "b.model").read_bytes()


def test_threads_can_share_a_model(model, set_threads):
    set_threads(2)  # so that the callers share the pool of kernel threads too
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: model.recommend(), range(8)))
    assert all(result.equals(model.recommend()) for result in results)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_seed_repeats_and_global_generators_are_left_alone(method, sample, set_threads, threads):
    set_threads(threads)
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()
    ratings, epochs = pd.read_csv(sample / "ratings.csv")[:1500], {"epochs": 2} if method == "sequence" else {}
    first, second = (
        Recommender(method, dim=16, effort="quick", seed=3, device="cpu", **epochs).fit(ratings) for _ in range(2)
    )
    assert method == "popular" or first.summary().to_dict()["validation"]
    assert_frame_equal(first.recommend(), second.recommend(), check_exact=True)
    assert torch.equal(torch.get_rng_state(), torch_state) and torch.get_num_threads() == threads
    np.testing.assert_equal(np.random.get_state(), numpy_state)


def test_ten_users_with_one_item_each_give_finite_results(method):
    model = Recommender(method, dim=15).fit(pd.DataFrame({"user": range(10), "item": range(10)}))
    lists = model.recommend(k=20)
    assert len(lists) == 90 and np.isfinite(lists.score).all()
    if method in WITH_VECTORS:
        assert np.isfinite(model.user_vectors()).all(axis=None) and np.isfinite(model.item_vectors()).all(axis=None)
        assert np.isfinite(model.similar_items(0).score).all()


@pytest.mark.parametrize("items", [["a"], ["a", "b", "c"]])
def test_one_user_who_has_everything_gets_an_empty_list(method, items):
    model = Recommender(method).fit(pd.DataFrame({"user": 10**12, "item": items}))
    assert model.recommend(k=10**9).empty
    again = model.recommend(repeats=True)
    assert sorted(again.item_id) == items and set(again.user_id) == {10**12}


@pytest.mark.parametrize("dislike", [0, -1])
def test_a_dislike_is_seen_but_never_learned_as_a_like(method, clubs, dislike):
    hated = pd.DataFrame({"user_id": [*range(100), 500], "item_id": 99, "rating": dislike})
    model = Recommender(method, dim=16, effort="quick").fit(pd.concat([clubs.assign(rating=1), hated]))
    assert 99 not in model.recommend([*range(100, 120), "stranger"], k=3).item_id.tolist()
    only_dislikes = model.recommend(500, k=100)
    assert len(only_dislikes) == 40 and set(only_dislikes.source) == {"popular"}
