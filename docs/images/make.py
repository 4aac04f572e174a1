"""Draws the manual's pictures from the sample data. Run it in the clone's root; it needs Chromium on PATH."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from recsys_emb import Recommender, evaluate, plot_map, write_report

HERE = Path(__file__).parent
SAMPLE = {"data": "data/ratings.csv", "items": "data/items.csv"}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def draw_report(page, folder):
    write_report(evaluate(**SAMPLE), folder / "report.html")
    page.goto((folder / "report.html").as_uri())
    page.screenshot(path=HERE / "report.png")


def draw_page(page, model, folder):
    model.save(folder / "shop.model")
    command = [sys.executable, "-m", "recsys_emb", "serve", folder / "shop.model", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            page.goto(server.stderr.readline().split()[-1])
            for words in ("sencha", "matcha"):
                page.fill("#search", words)
                page.keyboard.press("Enter")
                page.wait_for_timeout(500)
            page.fill("#search", "coffee")
            page.wait_for_timeout(2000)  # until the list has stopped changing colour
            page.screenshot(path=HERE / "page.png")
        finally:
            server.terminate()


if __name__ == "__main__":
    model = Recommender().fit(**SAMPLE)
    plot_map(model, groups="shelf", labels=20).figure.savefig(HERE / "map.png", dpi=90)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1000, "height": 620})
        draw_report(page, Path(folder))
        draw_page(page, model, Path(folder))
