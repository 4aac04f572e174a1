"""The page as a whole."""

from typing import Any

from recsys_emb.apps.report.item_map import item_map
from recsys_emb.apps.report.samples import sample_users
from recsys_emb.apps.report.shape import shape_of
from recsys_emb.errors import SettingError
from recsys_emb.evaluation.lists import Evaluation
from recsys_emb.evaluation.stars import RatingEvaluation
from recsys_emb.io.paths import PathLike, atomic_write, page_path
from recsys_emb.markup import render_page


def write_report(evaluation: Evaluation | RatingEvaluation, path: PathLike, *, title: str = "Evaluation") -> None:
    """Write what `evaluate` gave as an HTML page. One of lists holds a few users' IDs and latest items."""
    if not isinstance(evaluation, Evaluation | RatingEvaluation):
        raise SettingError(f"A report is of what evaluate gives, not of a {type(evaluation).__name__}.")
    file = page_path(path)
    facts: dict[str, Any] = {"title": title, "result": evaluation, "shape": shape_of(evaluation.tested)}
    if isinstance(evaluation, Evaluation):
        facts |= {"map": item_map(evaluation.model), "users": sample_users(evaluation)}
    page = render_page("apps/report/report.html", of_lists="map" in facts, **facts)
    with atomic_write(file) as temporary:
        temporary.write_bytes(page.encode(errors="backslashreplace"))
