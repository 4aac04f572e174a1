"""The pydantic models of requests and responses, from which the OpenAPI description is made."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    StrictBool,
    ValidationInfo,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from recsys_emb.io.limits import MAX_ID_LENGTH
from recsys_emb.recommend.rule_syntax import parse_json
from recsys_emb.recommend.text_index import MAX_QUERY_LENGTH

# One request must not keep the others waiting for seconds.
MAX_K, MAX_EXPLAINED_K, MAX_AUDIENCE = 1000, 100, 100_000
MAX_BASKET_ITEMS, MAX_CANDIDATES = 1000, 10_000
MAX_FILTER_IDS, MAX_COLUMNS = 100_000, 100
MAX_TYPE_LENGTH = 200


def _id_to_text(value: object) -> str:
    """As everywhere, 42, 42.0 and "42" are one ID."""
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    if not isinstance(value, str):
        raise ValueError("An ID must be text or a whole number")
    return value


Id = Annotated[str, Field(max_length=MAX_ID_LENGTH), BeforeValidator(_id_to_text, json_schema_input_type=str | int)]


# As text, true and false are refused; pydantic would take them for 1 and 0.
Length = Annotated[int, BeforeValidator(lambda k: str(k) if isinstance(k, bool) else k)]


# Lists fail at their first fault. To describe every one of a megabyte of nulls would take seconds.
# `None` goes inside `Annotated`, or FastAPI 0.115 does not read the parameter from a URL as a list.
Filter = Annotated[list[Id] | None, Field(max_length=MAX_FILTER_IDS, fail_fast=True)]
BasketItems = Annotated[list[Id], Field(max_length=MAX_BASKET_ITEMS, fail_fast=True)]
ColumnNames = Annotated[list[str] | None, Field(max_length=MAX_COLUMNS, fail_fast=True)]
Ratings = Annotated[list[StrictBool | FiniteFloat | None], Field(max_length=MAX_BASKET_ITEMS, fail_fast=True)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: Any) -> Any:
        """A misspelt filter must not be ignored. Only the first is named, where pydantic would go through them all."""
        for name in given if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                raise PydanticCustomError("unknown_parameter", "{name} is unknown", {"name": f"{name!r:.100}"})
        return given


class BaseRequest(Strict):
    k: Length = Field(10, ge=1, le=MAX_K, description="The length of the list.")


def _check_rules(rules: object) -> object:
    """Text is JSON, as in a URL, and never the name of a file. The model checks the rest."""
    rules = parse_json(rules, "the request") if isinstance(rules, str) else rules
    if not isinstance(rules, dict) and rules is not False and rules is not None:
        raise ValueError("They must be a JSON object, or false for none at all")
    return rules


class WithColumns(Strict):
    columns: ColumnNames = Field(None, description="Columns of the items' table to add to each item.")


class WithRules(WithColumns):
    rules: Annotated[Any, BeforeValidator(_check_rules)] = Field(
        None, description="where, cap, boost, pin and cooldown, on top of the model's own. In a URL, as JSON text."
    )


class AudienceRequest(BaseRequest):
    k: Length = Field(100, ge=1, le=MAX_AUDIENCE, description="The most users.")
    only: Filter = Field(None, description="Choose only among these users.")
    exclude: Filter = Field(None, description="Leave these users out.")
    repeats: bool | None = Field(None, description="Choose users who have had the item too; by default, as fitted.")


class SearchRequest(BaseRequest, WithColumns):
    q: str = Field("", max_length=MAX_QUERY_LENGTH, description="Words of an item's name or features, or its ID.")
    user: Id | None = Field(None, description="Whose tastes order the matches that are equally close.")


class ListRequest(BaseRequest, WithRules):
    only: Filter = Field(None, description="Offer only these items.")
    exclude: Filter = Field(None, description="Leave these items out.")
    diversity: float = Field(0, ge=0, le=1, description="How hard to re-rank against near-duplicates.")


class RecommendRequest(ListRequest):
    novelty: float = Field(0, ge=0, le=1, description="How far to favour less known items.")
    explain: bool = Field(False, description="Add the items of the history that did most for each.")
    exact: bool = Field(False, description="Score every item, even of a large catalogue.")

    @field_validator("explain")
    @classmethod
    def _check_explain(cls, explain: bool, given: ValidationInfo) -> bool:
        if explain and given.data.get("k", 0) > MAX_EXPLAINED_K:
            raise ValueError(f"It must be false where k is over {MAX_EXPLAINED_K}")
        return explain


class UserRequest(RecommendRequest):
    repeats: bool | None = Field(None, description="Offer seen items too; by default, as fitted.")
    unknown: Literal["popular", "raise"] = Field("popular", description="An unknown user gets popular items, or 404.")


def _keep_integer(value: object, as_text: Callable[[object], str]) -> str | int:
    """The number 7 may be the user "007", which the text "7" is not."""
    text = as_text(value)
    return value if type(value) is int else text


def _check_events(value: object) -> object:
    if isinstance(value, list) and len(value) > MAX_BASKET_ITEMS:
        raise ValueError(f"There must be at most {MAX_BASKET_ITEMS:,}")
    for name in value if isinstance(value, list) else [value]:
        if name is not None and (type(name) not in (str, int) or len(str(name)) > MAX_TYPE_LENGTH):
            raise ValueError(f"A type of event must be a whole number, or text of at most {MAX_TYPE_LENGTH} characters")
    return value


UserId = Annotated[Id, WrapValidator(_keep_integer)]
Events = Annotated[str | int | list[str | int | None] | None, BeforeValidator(_check_events)]


class Visit(Strict):
    """What someone is doing now."""

    items: BasketItems = Field(description="Oldest first. Unknown items are ignored.")
    user: UserId | None = Field(None, description="Whose stored history the items come on top of.")
    events: Events = Field(None, description="One type for all the items, or one each.")
    ratings: Ratings | None = Field(None, description="One for each item.")

    @field_validator("ratings")
    @classmethod
    def _check_ratings(cls, ratings: list | None, given: ValidationInfo) -> list | None:
        items = given.data.get("items", [])
        if ratings is not None and not len(ratings) == len(items) == len(set(items)):
            raise ValueError("There must be one for each item, and each item must come once")
        return ratings

    @property
    def basket(self) -> list[str] | dict[str, Any]:
        return self.items if self.ratings is None else dict(zip(self.items, self.ratings, strict=True))


class BasketRequest(Visit, RecommendRequest):
    repeats: bool | None = Field(None, description="Offer seen items too. By default, not those of the basket.")
    lookalikes: bool = Field(True, description="Offer items that are named much like one in the basket.")


class RankRequest(Visit, WithRules):
    items: BasketItems = Field([], description="Any basket, oldest first.")
    candidates: list[Id] = Field(
        max_length=MAX_CANDIDATES, fail_fast=True, description="All that the rules allow come back, unknown ones last."
    )


class Item(BaseModel):
    model_config = ConfigDict(extra="allow")  # any columns that were asked for

    item_id: str
    name: str = Field("", description="Present if the model has names.")


class ListedItem(Item):
    pinned: bool = Field(False, description="Present if the rules have a pin.")


class RankedItem(ListedItem):
    rank: int
    score: float = Field(description="Scores compare within one list only.")


class RecommendedItem(RankedItem):
    source: Literal["personal", "popular"]
    because: list[str] = Field([], description="Present with explain.")
    because_names: list[str] = Field([], description="Present with explain, if the model has names.")


class Candidate(ListedItem):
    rank: int
    score: float | None = Field(description="It is null for an unknown item.")
    source: Literal["personal", "popular"]


class Candidates(BaseModel):
    items: list[Candidate]


class Items(BaseModel):
    items: list[Item]
    total: int = Field(description="The number of all the matches.")


class SimilarItems(BaseModel):
    items: list[RankedItem]


class Recommendations(BaseModel):
    items: list[RecommendedItem]


class BasketRecommendations(Recommendations):
    unknown_items: list[str] = Field(description="Those of the basket that the model lacks, which did not count.")
    unknown_user: bool = Field(description="Whether a user was given whom the model lacks.")


class AudienceMember(BaseModel):
    user_id: str
    rank: int
    score: float = Field(description="Scores compare across users.")


class Audience(BaseModel):
    users: list[AudienceMember]


class Vector(BaseModel):
    vector: list[float]
    space_id: str = Field(description="It must be that of the export that the index was built from.")


class Health(BaseModel):
    status: Literal["ok"]
    saved: str = Field(description="When the file of the model that answers was written, in ISO 8601.")
    stale: bool = Field(description="Whether that file has since been removed, or replaced by one that cannot be used.")


class ErrorResponse(BaseModel):
    detail: str
