"""The report, the server's page and a notebook's output, in the system's Chromium."""

import shutil

import pytest
from odd_text import MARKUP
from playwright.sync_api import expect, sync_playwright
from servers import serving

from recsys_emb import write_report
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
    for closed in page.locator("summary").all()[1:]:
        closed.click()
    assert page.inner_text("#users").count("Recommended") == 4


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
    for words, name in {"らて 抹茶": "抹茶ラテ", "CAFE": "Café au lait", "a/b ＜SCRIPT": MARKUP}.items():
        page.get_by_role("searchbox").fill(words)
        expect(tip).to_have_text(name)
    expect(page.locator("#map small")).to_have_text("1 found on the map")
    page.set_viewport_size(PHONE)
    page.get_by_role("searchbox").fill("thing n2")
    expect(dots).to_have_count(10)
    page.touchscreen.tap(*centre(dots.last))
    assert centre(page.locator(".marked")) == pytest.approx(centre(dots.last), abs=1) and tip.is_visible()


def test_a_basket_is_built_and_the_list_follows_it(page, server, model):
    def expect_the_list_for(*basket, **options):
        lists = model.recommend_for(list(basket), **options)
        labels = lists["name"].mask(lists["name"] == "", lists.item_id)
        expect(page.locator("#offered button")).to_contain_text(labels.tolist())

    page.goto(server.url)
    expect_the_list_for()
    expect(page.locator("#heading")).to_have_text("Popular")
    page.get_by_role("searchbox").fill("<script")
    expect(page.locator("#found button")).to_have_text([MARKUP])
    page.click("#found button")
    expect(page.locator("#found")).to_have_attribute("data-empty", "All that match are in the basket.")
    expect(page.locator("#offered small").first).to_have_text(f"because of {MARKUP}")
    expect_the_list_for("a/b")
    page.locator("#offered button", has_text="抹茶ラテ").click()
    expect(page.locator("#basket button")).to_have_text([MARKUP, "抹茶ラテ"])
    page.locator("#basket button").first.click()
    expect_the_list_for("two words")
    page.get_by_label("Variety").fill("1")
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
        expect(page.get_by_role("alert")).to_have_text("The server does not answer.")


def test_a_notebooks_output_keeps_text_as_text_and_its_styles_to_itself(page, model, evaluation):
    page.set_content("<table id=theirs><tr><td>x</table>" + model._repr_html_() + evaluation._repr_html_())
    assert f"item = {MARKUP}" in page.inner_text("body") and page.inner_text(".verdict") == evaluation.verdict
    assert page.locator("#theirs").bounding_box()["width"] < 50
