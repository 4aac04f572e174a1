"""The report, the server's page and a notebook's output, in the system's Chromium."""

import io
import os
import shutil
import threading
import unicodedata

import pandas as pd
import pytest
from odd_text import MARKUP
from playwright.sync_api import expect, sync_playwright
from pypdf import PdfReader
from servers import serving

from recsys_emb import write_report
from recsys_emb.apps.server import handlers, watcher
from recsys_emb.apps.server.guards import TOKEN_VARIABLE

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PHONE = {"width": 360, "height": 740}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("there is no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """It must meet no error, run none of the users' markup, and fit a phone."""
    page, faults = browser.new_page(has_touch=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message))
    yield page
    assert not faults and page.evaluate("window.ran") is None and not page.locator("img").count()
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.close()


@pytest.fixture(scope="module")
def report(evaluation, tmp_path_factory):
    write_report(
        evaluation, path := tmp_path_factory.mktemp("report") / "a.html", title=f"</title>{MARKUP}", samples=True
    )
    return path.as_uri()


def centre(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_the_report_needs_no_other_file_and_its_text_stays_text(page, report, evaluation):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report)
    assert requests == [report] and page.title() == page.inner_text("h1") == f"</title>{MARKUP}"
    assert page.inner_text(".verdict") == evaluation.verdict and f"item = {MARKUP}" in page.inner_text("#data")


def test_a_printed_report_has_every_sample_and_the_maps_names_in_full(page, report):
    def squeezed(text):
        return "".join(unicodedata.normalize("NFKC", text).split())

    page.goto(report)
    printed = squeezed("".join(sheet.extract_text() for sheet in PdfReader(io.BytesIO(page.pdf())).pages))
    assert printed.count("Recommended") == 4 and "Pointatadot" not in printed
    on_the_map = printed[printed.index("Mapoftheitems") : printed.index("Sampleusers")]
    captions, legend = (page.locator(part).all_text_contents() for part in ("svg text", ".legend div"))
    latin = [squeezed(name) for name in captions + legend if name.isascii()]  # a machine may have no Japanese font
    assert len(captions) >= 4 and all(on_the_map.count(name) >= latin.count(name) for name in latin)
    assert page.evaluate("[...document.querySelectorAll('.legend div')].every(e => e.scrollWidth <= e.clientWidth)")


def test_a_bar_and_its_interval_are_drawn_to_scale(page, report, evaluation):
    page.goto(report)
    chart, figures = page.locator(".bars").first, evaluation.intervals.loc["ndcg"]
    (ours, theirs), (interval, _) = (
        [each.bounding_box() for each in chart.locator(kind).all()] for kind in (".bar", ".interval")
    )
    ends = [theirs["width"], interval["x"] - ours["x"], interval["x"] + interval["width"] - ours["x"]]
    expected = [figures.loc["popular", "mean"], *figures.loc["model", ["low", "high"]]]
    assert [end / ours["width"] * figures.loc["model", "mean"] for end in ends] == pytest.approx(expected, abs=0.005)


def test_the_map_names_an_item_that_is_pointed_at_tapped_or_searched_for(page, report):
    page.goto(report)
    tip, dots = page.locator("output"), page.locator("circle:not(.faded)")
    expect(tip).to_be_hidden()
    page.mouse.move(*centre(dots.first))
    expect(tip).to_have_text(dots.first.get_attribute("data-name"))
    page.mouse.move(0, 0)
    expect(tip).to_be_hidden()
    for words, name in {"らて 抹茶": "抹茶ラテ", "CAFE": "Café au lait", "ｓｃｒｉｐｔ $5": MARKUP}.items():
        page.get_by_role("searchbox").fill(words)
        expect(tip).to_have_text(name)
    expect(page.locator("#map small")).to_have_text("1 found on the map")
    page.set_viewport_size(PHONE)
    page.get_by_role("searchbox").fill("thing 2")
    expect(dots).to_have_count(12)
    assert set(page.locator(".matches button").all_inner_texts()) == {
        dot.get_attribute("data-name") for dot in dots.all()
    }
    page.locator(".matches button").last.click()
    expect(tip).to_have_text(page.locator(".matches button").last.inner_text())
    neighbour = page.locator("circle.faded").first
    page.touchscreen.tap(*centre(neighbour))
    assert centre(page.locator(".marked")) == pytest.approx(centre(neighbour), abs=1) and tip.is_visible()


def names(page, where):
    return page.locator(f"#{where} .name")


def expect_list(page, lists):
    labels = lists["name"].mask(lists["name"] == "", lists.item_id)
    expect(names(page, "offered")).to_have_text(labels.tolist())


def test_a_basket_is_built_and_the_list_follows_it(page, server, model):
    def expect_the_list_for(*basket, **options):
        expect_list(page, model.recommend_for(list(basket), **options))

    page.goto(server.url)
    expect_the_list_for()
    expect(page.locator("#heading")).to_have_text("Popular")
    page.get_by_role("searchbox").fill("<script")
    expect(names(page, "found")).to_have_text([MARKUP])
    page.click("#found button")
    expect(page.locator("#found .chosen")).to_have_count(1)
    expect(page.locator("#offered small").first).to_have_text(f"because of {MARKUP}")
    expect_the_list_for("a/b")
    page.locator("#offered button", has_text="抹茶ラテ").click()
    expect(names(page, "basket")).to_have_text([MARKUP, "抹茶ラテ"])
    page.locator("#basket button").first.click()
    expect_the_list_for("two words")
    page.get_by_label("Diversity").fill("1")
    expect_the_list_for("two words", diversity=1)
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#heading")).to_have_text("Popular")
    page.get_by_role("searchbox").fill("長い")
    page.locator("#found button", has_text="長い名前").click()
    expect_the_list_for("7", diversity=1)


def test_the_page_asks_for_the_token_and_says_when_the_server_has_gone(page, model_file, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "s3cret")
    with serving(model_file) as server:
        page.goto(server.url)
        for token, notice in (("guess", "asks for a token"), ("s3cret", "is wrong")):
            expect(page.get_by_role("alert")).to_contain_text(notice)
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
        expect(page.locator("#offered li")).to_have_count(10)
        expect(page.get_by_label("Token")).to_be_hidden()
        page.route("**/items?*", lambda route: route.abort())
        page.get_by_role("searchbox").fill("tea")
        expect(page.get_by_role("alert")).to_contain_text("The server does not answer.")


def test_a_list_that_failed_looks_so_and_is_asked_for_again(page, model_file, model):
    page.set_viewport_size({"width": 360, "height": 400})
    with serving(model_file) as server:
        page.goto(server.url)
        page.locator("#found button").first.click()
        expect(page.locator("#heading")).to_have_text("Recommended")
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#offered.failed")).to_be_empty()
    page.locator("#offered").scroll_into_view_if_needed()
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    with serving(model_file, port=server.port):
        expect_list(page, model.recommend_for([]))
        expect(page.get_by_role("alert")).to_be_hidden()


def test_a_hung_server_gets_a_busy_sign(page, server, monkeypatch):
    is_free, answer = threading.Event(), handlers.for_baskets
    monkeypatch.setattr(
        handlers, "for_baskets", lambda *given, **options: is_free.wait(60) and answer(*given, **options)
    )
    page.goto(server.url)
    expect(page.locator("#busy")).to_be_in_viewport()
    expect(page.locator("#offered")).to_have_attribute("aria-busy", "true")
    is_free.set()
    expect(page.locator("#busy")).to_be_hidden()


def test_a_new_model_marks_the_items_that_it_lacks_and_a_stale_one_says_so(page, own_file, unfitted, monkeypatch):
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.02)
    os.utime(own_file, (0, 1_700_000_000))
    with serving(own_file) as server:
        page.goto(server.url)
        for words in ("Thing 11", "Thing 12"):
            page.get_by_role("searchbox").fill(words)
            page.keyboard.press("Enter")
            expect(names(page, "basket").last).to_have_text(words)
        unfitted().fit(pd.DataFrame({"user": [1, 1, 2], "item": ["n11", "x", "n11"]})).save(own_file)
        expect(page.locator("#basket .unknown")).to_contain_text(["Thing 12 ID n12Not counted"])
        own_file.write_text("oops")
        expect(page.locator("#stale")).to_contain_text("cannot be used")


def test_a_double_click_acts_once_and_the_focus_stays_in_its_list(page, server):
    page.goto(server.url)
    page.locator("#offered button").first.dblclick(delay=150)
    expect(page.locator("#basket li")).to_have_count(1)
    for count in (2, 3):
        expect(page.locator("#offered")).to_have_attribute("aria-busy", "false")
        expect(page.locator("#offered button").first).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator("#basket li")).to_have_count(count)
    page.locator("#basket button").first.dblclick()
    expect(page.locator("#basket li")).to_have_count(2)
    expect(page.locator("#basket button").first).to_be_focused()
    page.get_by_role("button", name="Clear").click()
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_a_search_says_how_many_match_and_shows_more(page, server):
    page.goto(server.url)
    page.get_by_role("searchbox").fill("things")
    expect(page.locator("#count")).to_have_text("5 of 34")
    page.get_by_role("button", name="More").click()
    expect(page.locator("#count")).to_have_text("10 of 34")


def test_a_user_and_rules_can_be_tried_and_back_leaves_the_fields_true_to_the_list(page, server, model):
    page.goto(server.url)
    page.get_by_label("User").fill("nobody")
    expect(page.locator("#remark")).to_have_text("The model does not know that user.")
    page.get_by_label("User").fill("n21")
    expect_list(page, model.recommend("n21"))
    page.get_by_label("Rules").fill('{"cap": {"colour": 1}}')
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("'colour', which the items lack")
    page.get_by_label("Rules").fill('{"where": {"name": "Thnig 11"}}')
    page.keyboard.press("Enter")
    expect(page.locator("#offered")).to_have_attribute("data-empty", "No item passes the rules. Check their spelling.")
    page.get_by_label("Rules").fill('{"pin": ["n35"], "where": {"name": {"not": "Thing 11"}}}')
    page.keyboard.press("Enter")
    expect_list(page, model.recommend("n21", rules={"pin": ["n35"], "where": {"name": {"not": "Thing 11"}}}))
    page.get_by_label("Diversity").fill("1")
    page.goto(f"{server.url}/health")
    page.go_back()
    expect_list(page, model.recommend_for([]))
    assert [page.get_by_label(name).input_value() for name in ("User", "Rules", "Diversity")] == ["", "", "0"]


def test_a_notebooks_output_keeps_text_as_text_and_its_styles_to_itself(page, model, evaluation):
    page.set_content("<table id=theirs><tr><td>x</table>" + model._repr_html_() + evaluation._repr_html_())
    assert f"item = {MARKUP}" in page.inner_text("body") and page.inner_text(".verdict") == evaluation.verdict
    assert page.locator("#theirs").bounding_box()["width"] < 50
