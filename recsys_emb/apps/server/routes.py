"""The routes that ask the model, and the queues in which their requests wait. None writes or takes a file's path."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel
from starlette.convertors import PathConvertor, register_url_convertor

from recsys_emb.apps.server import guards, handlers, schemas
from recsys_emb.apps.server.batcher import Batcher, Handler
from recsys_emb.apps.server.monitoring import Metrics
from recsys_emb.apps.server.watcher import WatchedModel
from recsys_emb.core.retrieval import MIN_ITEMS

# Each queue has a thread of its own, so that slow work keeps no usual list waiting. These are their capacities.
QUEUES = {"usual": 256, "large": 16, "search": 64}
# A request is large from this many characters, or for a list that is longer than these.
LARGE_REQUEST, LONG_LIST, LONG_EXPLAINED_LIST = 8192, 200, 30
CLIENT_GONE = 499  # nginx's status for it, which only the metrics see


class _IdConvertor(PathConvertor):
    regex = "(?s:.+)"  # slashes and line breaks too


register_url_convertor("id", _IdConvertor())


def make_queues(watched: WatchedModel, connections: int) -> dict[str, Batcher]:
    """Together they hold fewer requests than there are `connections`, so that one more can be told 503."""
    share = min(1, 0.9 * connections / sum(QUEUES.values()))
    return {name: Batcher(watched, max(1, int(share * capacity))) for name, capacity in QUEUES.items()}


def model_routes(watched: WatchedModel, queues: dict[str, Batcher], metrics: Metrics, is_open: bool) -> APIRouter:
    router = APIRouter(responses=guards.ERROR_RESPONSES, dependencies=[Depends(guards.refuse_query_in_post)])

    async def answer(http: Request, handler: Handler, subject: Any, request: BaseModel, **options: Any) -> Response:
        options |= request.model_dump(exclude={"q", "candidates", *schemas.Visit.model_fields})
        if is_open and (options.get("columns") or options.get("rules") is not None):
            raise guards.needs_token("rules and columns tell of the items' table")
        group = None
        if handler in (handlers.for_users, handlers.for_baskets):
            subject, options = handlers.ListQuery.split(subject, options)
            if len(watched.current.model._model.items) >= MIN_ITEMS:  # whose index takes one filter for a whole batch
                group = subject.filters
        future = asyncio.wrap_future(queues[_queue_for(request)].submit(handler, subject, options, group))
        if not await _is_awaited_to_the_end(future, http):
            return Response(status_code=CLIENT_GONE)
        body = future.result()
        if (items := body.get("items")) and handler in (handlers.for_users, handlers.for_baskets, handlers.rank):
            metrics.lists.labels(items[0]["source"]).inc()
        return JSONResponse(body)

    @router.get("/users/{user_id:id}/recommendations", response_model=schemas.Recommendations)
    async def recommend(http: Request, user_id: str, request: Annotated[schemas.UserRequest, Query()]) -> Response:
        """A user's list."""
        return await answer(http, handlers.for_users, user_id, request)

    @router.post("/users/{user_id:id}/recommendations", response_model=schemas.Recommendations)
    async def recommend_with_long_filters(http: Request, user_id: str, request: schemas.UserRequest) -> Response:
        """The same, for filters that do not fit in a URL."""
        return await answer(http, handlers.for_users, user_id, request)

    @router.post("/recommendations", response_model=schemas.BasketRecommendations)
    async def recommend_for_basket(http: Request, request: schemas.BasketRequest) -> Response:
        """The list for what someone is doing now, on top of any stored history."""
        return await answer(http, handlers.for_baskets, request, request)

    @router.post("/rank", response_model=schemas.Candidates)
    async def rank(http: Request, request: schemas.RankRequest) -> Response:
        """Search results or other candidates, in the order that suits someone."""
        return await answer(http, handlers.rank, request, request)

    @router.post("/vector", response_model=schemas.Vector)
    async def vector_for(http: Request, request: schemas.Visit) -> Response:
        """The vector of a basket, for an index of the exported item vectors."""
        return await answer(http, handlers.vectors, request, request)

    @router.get("/items/{item_id:id}/similar", response_model=schemas.SimilarItems)
    async def similar_items(http: Request, item_id: str, request: Annotated[schemas.ListRequest, Query()]) -> Response:
        """The items most like this one."""
        return await answer(http, handlers.similar_items, item_id, request)

    async def answer_audience(http: Request, item_id: str, request: schemas.AudienceRequest) -> Response:
        if is_open:
            raise guards.needs_token("An audience tells who the users are")
        return await answer(http, handlers.audiences, item_id, request)

    @router.get("/items/{item_id:id}/audience", response_model=schemas.Audience)
    async def audience(http: Request, item_id: str, request: Annotated[schemas.AudienceRequest, Query()]) -> Response:
        """The users most likely to choose this item."""
        return await answer_audience(http, item_id, request)

    @router.post("/items/{item_id:id}/audience", response_model=schemas.Audience)
    async def audience_with_long_filters(http: Request, item_id: str, request: schemas.AudienceRequest) -> Response:
        """The same, for filters that do not fit in a URL."""
        return await answer_audience(http, item_id, request)

    @router.get("/items", response_model=schemas.Items)
    async def find_items(http: Request, request: Annotated[schemas.SearchRequest, Query()]) -> Response:
        """Search the items by name, ID or features. Whole names come first."""
        # By searching, anyone could read the items' table word by word.
        return await answer(http, handlers.search, request, request, in_features=not is_open)

    return router


def _queue_for(request: BaseModel) -> str:
    if isinstance(request, schemas.SearchRequest):
        return "search"
    longest = LONG_EXPLAINED_LIST if getattr(request, "explain", False) else LONG_LIST
    is_large = getattr(request, "k", 0) > longest or len(repr(vars(request))) > LARGE_REQUEST
    return "large" if is_large or isinstance(request, schemas.AudienceRequest) else "usual"


async def _is_awaited_to_the_end(future: asyncio.Future, http: Request) -> bool:
    """Wait for the future, or cancel it once the client has gone."""

    async def disconnection() -> None:
        while (await http.receive())["type"] != "http.disconnect":
            pass

    gone = asyncio.create_task(disconnection())
    try:
        await asyncio.wait([future, gone], return_when=asyncio.FIRST_COMPLETED)
        return future.done()
    finally:
        gone.cancel()
        future.cancel()
