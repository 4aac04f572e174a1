"""The routes. Each hands its question to the library, and none writes or takes a path."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.convertors import PathConvertor, register_url_convertor

from recsys_emb import __version__
from recsys_emb.apps.server import asking, messages
from recsys_emb.apps.server.batching import Ask, Batcher
from recsys_emb.apps.server.guards import BodyLimit, refuse_a_query_in_a_post
from recsys_emb.apps.server.problems import HANDLERS, RESPONSES
from recsys_emb.apps.server.watching import WatchedModel
from recsys_emb.markup import render_page


class _AnyText(PathConvertor):
    regex = "(?s:.+)"  # slashes and line breaks too


register_url_convertor("id", _AnyText())


def application(watched: WatchedModel, guard: Callable[..., Any] | None) -> FastAPI:
    """`guard` stands before every route that tells anything of the data."""
    app = FastAPI(
        title="recsys_emb",
        version=__version__,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=HANDLERS,
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(BodyLimit)
    app.include_router(_questions(watched), dependencies=[Depends(guard)] if guard else [])
    page = render_page("apps/server/basket.html", title="Try the recommender")

    @app.get("/", include_in_schema=False)
    async def basket_page() -> HTMLResponse:
        return HTMLResponse(page)

    @app.get("/health")
    async def health() -> messages.Health:
        return messages.Health(status="ok", saved=watched.served.saved, stale=watched.is_stale)

    return app


def _questions(watched: WatchedModel) -> APIRouter:
    router, batcher = APIRouter(responses=RESPONSES, dependencies=[Depends(refuse_a_query_in_a_post)]), Batcher(watched)

    async def answer(ask: Ask, subject: Any, question: messages.Question) -> JSONResponse:
        options = question.model_dump(exclude={"items", "q"})
        for name in ("only", "exclude"):
            watched.served.finder.refuse_joined(options.get(name) or ())
        return JSONResponse({"items": await batcher.answer(ask, subject, options)})

    @router.get("/users/{user_id:id}/recommendations", response_model=messages.Recommendations)
    async def recommend(user_id: str, question: Annotated[messages.ForUser, Query()]) -> JSONResponse:
        """A user's list."""
        return await answer(asking.for_users, user_id, question)

    @router.post("/users/{user_id:id}/recommendations", response_model=messages.Recommendations)
    async def recommend_with_long_filters(user_id: str, question: messages.ForUser) -> JSONResponse:
        """The same, for filters that do not fit in a URL."""
        return await answer(asking.for_users, user_id, question)

    @router.post("/recommendations", response_model=messages.Recommendations)
    async def recommend_for_basket(question: messages.ForBasket) -> JSONResponse:
        """The list for an anonymous basket."""
        return await answer(asking.for_baskets, question.items, question)

    @router.get("/items/{item_id:id}/similar", response_model=messages.SimilarItems)
    async def similar_items(item_id: str, question: Annotated[messages.Filtered, Query()]) -> JSONResponse:
        """The items most like this one."""
        return await answer(asking.similar_to, item_id, question)

    @router.get("/items", response_model=messages.Items)
    async def find_items(question: Annotated[messages.Search, Query()]) -> JSONResponse:
        """Items by name or ID, most popular first."""
        return await answer(asking.matching, question.q, question)

    return router
