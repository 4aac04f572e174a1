import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from recsys_emb import RatingModel, Recommender, SettingError, evaluate, read_interactions, write_report
from recsys_emb.apps.report import NAME_WIDTH, item_map, sample_users
from recsys_emb.display import shorten


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", " ", markup)).split())


def sections(path):
    found = re.findall(r'(?s)<section id="(\w+)">(.*?)</section>', path.read_text("utf-8"))
    return {name: text_of(markup) for name, markup in found}


def test_the_command_writes_every_section_and_still_prints_its_verdict(command, sample, tmp_path):
    out = command(
        f"evaluate {sample}/invoices.csv --items {sample}/items.csv --effort quick --report a.html --samples"
    ).out
    found = sections(tmp_path / "a.html")
    assert list(found) == ["result", "groups", "data", "model", "map", "users"]
    assert found["result"].startswith(out.splitlines()[-1]) and "95% interval" in found["result"]
    assert (
        "992 read" in found["data"]
        and "have a session but no user" in found["data"]
        and "2025-07-01 to " in found["data"]
    )
    assert "trials at quick effort" in found["model"] and "dropped" not in found["model"]
    assert "Time range" not in found["model"]  # which is of all the rows, and not of those that it saw
    assert (
        "--items" not in found["map"]
        and "because of" in found["users"]
        and "Sencha" in (tmp_path / "a.html").read_text("utf-8")
    )


def test_the_shape_counts_every_row_that_was_kept(evaluation, tmp_path):
    write_report(evaluation, tmp_path / "a.html")
    shape = sections(tmp_path / "a.html")["data"]
    assert "Users 120 in all the rows, with a median of 7 rows" in shape and "17.5% of all pairs" in shape
    assert "Users, by their number of rows 3 to 9 120" in shape


def test_samples_show_training_rows_and_the_models_own_lists(evaluation, odd):
    labels = odd["items"].set_index("item_id")["name"].pipe(lambda names: names.mask(names == "", names.index))
    labels = labels.map(lambda name: shorten(name, NAME_WIDTH))
    samples = sample_users(evaluation)
    assert len({each.user for each in samples}) == 4 and samples[0].rows < samples[-1].rows
    for sample in samples:
        had, held = (rows.item_id[rows.user_id == sample.user] for rows in evaluation.tested[:2])
        lists = evaluation.model.recommend(sample.user, explain=True)
        assert [label for label, _ in sample.latest] == labels[had[::-1]].tolist()
        reasons = [labels[because].tolist() for because in lists.because]
        assert sample.recommended == list(zip(labels[lists.item_id], reasons, lists.item_id.isin(held), strict=True))


@pytest.mark.parametrize("method", ["als", "neighbours"])
def test_the_map_keeps_each_club_together(clubs, method):
    settings = {"dim": 4, "confidence": 9, "epochs": 4} if method == "als" else {}
    points = item_map(Recommender(method, penalty=9, **settings).fit(clubs)).points
    plane, club = points[["x", "y"]].to_numpy(), points.index.to_numpy() // 10
    centres = np.stack([plane[club == each].mean(0) for each in range(4)])
    assert (np.linalg.norm(plane[:, None] - centres, axis=2).argmin(1) == club).mean() > 0.7


def test_a_report_with_no_names_says_how_to_get_them_and_a_repeat_is_not_its_own_reason(clubs, tmp_path):
    model = Recommender("als", repeats=True, dim=2, penalty=9, confidence=9, epochs=2)
    rows = pd.concat([clubs.assign(time=1), clubs.assign(time=2)])
    write_report(evaluate(rows, model=model), tmp_path / "a.html", samples=True)
    found = sections(tmp_path / "a.html")
    assert "--items" in found["map"] and "having had it before" in found["users"]


def test_a_report_holds_no_user_unless_it_is_asked_to(clubs, tmp_path):
    result = evaluate(clubs.assign(user_id=clubs.user_id.map("{}@shop.example".format)), model=Recommender("popular"))
    for samples, count in ((False, 0), (True, 4)):
        write_report(result, tmp_path / "a.html", **({"samples": True} if samples else {}))
        page = (tmp_path / "a.html").read_text("utf-8")
        assert page.count("@shop.example") == page.count("<article>") == count


def test_a_report_of_stars(sample, tmp_path):
    ratings = pd.read_csv(sample / "ratings.csv").query("user_id <= 60").drop(columns="date")
    result = evaluate(ratings.assign(rating=ratings.rating + ratings.index % 7 / 10), model=RatingModel(dim=1))
    write_report(result, tmp_path / "a.html")
    found = sections(tmp_path / "a.html")
    assert list(found) == ["result", "groups", "data", "model"] and found["result"].startswith(result.verdict)
    assert f"{result.table.rmse['model']:.3f}" in found["result"] and re.search(r"Ratings 1\S* to 1", found["data"])
    assert "dimensions" in text_of(result.model._repr_html_())


@pytest.mark.parametrize("method", ["popular", "auto"])
@pytest.mark.parametrize("items", ["xx", "xy"])
def test_the_smallest_evaluation_has_a_report(tmp_path, method, items):
    rows = pd.DataFrame({"user": 1, "item": list(items), "time": [1700000001, 1700000002]})
    write_report(
        evaluate(rows, model=Recommender(method, repeats=True), split="last"), tmp_path / "a.html", samples=True
    )
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "too few users" in page and not re.search(r"\bnan\b", page) and 'class="interval"' not in page


@pytest.mark.parametrize(("name", "message"), [("a.csv", "End its name with .html"), ("absent/a.html", "no folder")])
def test_a_bad_name_is_refused_before_any_work(command, name, message):
    assert message in command(f"evaluate absent.csv --report {name}", status=2).err


def test_a_report_is_written_whole_or_not_at_all(evaluation, model, write, full_disk):
    path = write("earlier", "a.html")
    with pytest.raises(SettingError, match="what evaluate or compare gives"):
        write_report(model, path)
    with full_disk():
        write_report(evaluation, path)
    assert path.read_text() == "earlier"


def test_a_notebook_shows_all_that_is_printed(model, evaluation, clubs):
    assert Recommender()._repr_html_() is None is RatingModel()._repr_html_()
    data = read_interactions(clubs)
    for shown, printed in ((model, model.summary()), (model.summary(),) * 2, (data, data.summary())):
        words = set(re.findall(r"\w+", text_of(shown._repr_html_())))
        assert set(re.findall(r"\w+", str(printed))) - words <= {"Parts", "weight"}
    assert all(f"{figure:.4f}" in evaluation._repr_html_() for figure in evaluation.table.iloc[:, :-1].stack())


@pytest.fixture(scope="module")
def shop(sample):
    """Its names begin alike, two are equal, and three of its items have no rows."""
    rows = pd.read_csv(sample / "ratings.csv").drop(columns="rating")
    ids = [*sorted(set(rows.item_id)), 901, 902, 903]
    names = [f"【送料無料】 北海道産{'とてもおいしい' * 12}チーズ{max(item, 102)}g" for item in ids]
    items = pd.DataFrame({"item_id": ids, "name": names, "kind": [f"kind {item // 10 % 5}" for item in ids]})
    model = Recommender("two-tower", effort="quick")
    return {split: evaluate(rows, items=items, model=model, split=split) for split in ("random", "latest")}


def test_long_japanese_names_and_equal_ones_can_be_told_apart(shop):
    found = item_map(shop["random"].model)
    assert found.points.label.is_unique and found.points.label[101].endswith("チーズ102g (ID 101)")
    assert found.captions and all(caption.text.startswith("北海道産") for caption in found.captions)


def test_only_a_split_by_time_speaks_of_later(shop, tmp_path):
    for split, result in shop.items():
        write_report(result, tmp_path / "a.html", samples=True)
        text = text_of((tmp_path / "a.html").read_text("utf-8"))
        assert ("chosen later" in text) == ("went on to" in text) == (split == "latest")
    assert "a held-out item" in shop["random"].verdict


def test_a_history_says_that_it_is_cut_and_shows_every_item_that_a_reason_names(shop, tmp_path, monkeypatch):
    monkeypatch.setattr("recsys_emb.apps.report.SAMPLE_ITEMS", 3)
    samples = sample_users(shop["latest"])
    for sample in samples:
        named = {reason for _, reasons, _ in sample.recommended for reason in reasons}
        assert named <= {label for label, _ in sample.latest + sample.earlier}
    write_report(shop["latest"], tmp_path / "a.html", samples=True)
    text = sections(tmp_path / "a.html")["users"]
    assert f"the latest 3 of {samples[-1].rows} training rows" in text and samples[-1].earlier[0][0] in text


def test_every_metric_and_count_of_items_is_explained(shop, tmp_path):
    write_report(result := shop["latest"], tmp_path / "a.html")
    found, count = sections(tmp_path / "a.html"), result.tested.train.item_id.nunique()
    assert all(f"{name} {result.meanings[name]}" in found["result"] for name in result.table.columns.drop("users"))
    assert (
        f"{count} are in those rows. With 3 more from the table of items, the model knows {count + 3}" in found["model"]
    )
    assert f"The {count + 3} items that the model knows" in found["map"]


def test_a_gain_that_the_hit_rates_do_not_show_is_explained(evaluation):
    for ours, is_explained in ((0.4, True), (0.5, True), (0.6, False)):
        result = replace(evaluation, table=evaluation.table.assign(hit_rate=[ours, 0.5]))
        assert result.gain.mean > 0 and ("how near the top" in result.verdict) == is_explained
