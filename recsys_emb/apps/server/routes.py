"""The routes. Each hands its question to the library, and none writes or takes a path."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Annotated, Any

import pandas as pd
from fastapi import APIRouter, Depends, FastAPI, Query
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.convertors import PathConvertor, register_url_convertor

from recsys_emb.apps.server import messages
from recsys_emb.apps.server.guards import BodyLimit
from recsys_emb.apps.server.problems import HANDLERS
from recsys_emb.apps.server.watching import WatchedModel
from recsys_emb.markup import render_page


class _AnyText(PathConvertor):
    regex = "(?s:.+)"  # slashes and line breaks too


register_url_convertor("id", _AnyText())
import os

MODE = os.environ.get("MODE", "thread")
_worker = ThreadPoolExecutor(int(os.environ.get("W", 1)))


def application(watched: WatchedModel, guard: Callable[..., Any] | None) -> FastAPI:
    """`guard` stands before every route that tells anything of the data."""
    app = FastAPI(
        title="recsys_emb",
        version=version("recsys_emb"),
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=HANDLERS,
    )
    app.add_middleware(BodyLimit)
    page = render_page("apps/server/basket.html", title="Try the recommender")
    api = APIRouter(dependencies=[Depends(guard)] if guard else [])

    @app.get("/", include_in_schema=False)
    async def basket_page() -> HTMLResponse:
        return HTMLResponse(page)

    @app.get("/health")
    async def health() -> messages.Health:
        return messages.Health(status="ok", saved=watched.served.saved, stale=watched.is_stale)

    @api.get("/users/{user_id:id}/recommendations", response_model=messages.Recommendations)
    async def recommend(user_id: str, question: Annotated[messages.ForUser, Query()]) -> JSONResponse:
        return await _answer(lambda: watched.served.model.recommend(user_id, **vars(question)))

    @api.post("/recommendations", response_model=messages.Recommendations)
    async def recommend_for(question: messages.ForBasket) -> JSONResponse:
        return await _answer(lambda: watched.served.model.recommend_for(**vars(question)))

    @api.get("/items/{item_id:id}/similar", response_model=messages.SimilarItems)
    async def similar_items(item_id: str, question: Annotated[messages.Filtered, Query()]) -> JSONResponse:
        return await _answer(lambda: watched.served.model.similar_items(item_id, **vars(question)))

    @api.get("/items", response_model=messages.Items)
    async def find_items(question: Annotated[messages.Search, Query()]) -> JSONResponse:
        return await _answer(lambda: watched.served.finder.find(question.q, question.k))

    app.include_router(api)
    return app


async def _answer(ask: Callable[[], pd.DataFrame]) -> JSONResponse:
    if MODE == "loop":
        return _as_json(ask())
    return await asyncio.get_running_loop().run_in_executor(_worker, lambda: _as_json(ask()))


def _as_json(table: pd.DataFrame) -> JSONResponse:
    columns = dict(zip(table.columns, table.to_numpy(object).T.tolist(), strict=True))
    columns.pop("user_id", None)
    columns["item_id"] = list(map(str, columns.pop("similar_id", columns["item_id"])))
    if "because" in columns:
        columns["because"] = [list(map(str, items)) for items in columns["because"]]
    return JSONResponse(
        {"items": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]}
    )
