import html
import re

import numpy as np
import pandas as pd
import pytest

from recsys_emb import RatingModel, Recommender, SettingError, evaluate, read_interactions, write_report
from recsys_emb.apps.report import item_map, sample_users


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
    assert (
        "--items" not in found["map"]
        and "because of" in found["users"]
        and "Sencha" in (tmp_path / "a.html").read_text("utf-8")
    )


def test_the_shape_counts_every_row_that_was_kept(evaluation, tmp_path):
    write_report(evaluation, tmp_path / "a.html")
    shape = sections(tmp_path / "a.html")["data"]
    assert "Users 120, with a median of 7 rows" in shape and "17.5% of all pairs" in shape
    assert "Users, by their number of rows 3 to 9 120" in shape


def test_samples_show_training_rows_and_the_models_own_lists(evaluation, odd):
    labels = odd["items"].set_index("item_id")["name"].pipe(lambda names: names.mask(names == "", names.index))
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
        assert page.count("@shop.example") == page.count("History, latest first") == count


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
