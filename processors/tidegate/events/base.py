"""Values that many events share."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field


class FreeForm:
    """Marks a value with no fixed shape. Avro carries it as JSON text."""


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None


# Go and Java serializers write an unset collection as null.
NullIsEmptyList = BeforeValidator(lambda value: [] if value is None else value)
NullIsEmptyMap = BeforeValidator(lambda value: {} if value is None else value)

JsonObject = Annotated[dict[str, Any], FreeForm]
Json = Annotated[Any, FreeForm]
Name = Annotated[str, Field(min_length=1, max_length=256)]
Moment = Annotated[AwareDatetime, AfterValidator(_in_utc)]

Origin = Literal["client", "lookup", "model", "reviewer"]
Ruling = Literal["ALLOW", "DENY", "ASK"]
Route = Literal["refuse", "operation", "lookup", "draft", "review"]


class Event(BaseModel):
    """Tidegate wrote it, so an unknown field comes from a later release and is ignored."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)


class Input(Event):
    """A user wrote it, so an unknown field is an error: a misspelt `deadline` must not pass."""

    model_config = ConfigDict(extra="forbid")


class Reason(Event):
    """Why something happened: a stable code for programs and a message for people."""

    code: str
    message: str


class Principal(Input):
    """Who asks. In a payload it is only a claim."""

    id: Annotated[str, Field(max_length=256)]
    tenant: Annotated[str, Field(max_length=256)] | None = None
    roles: Annotated[list[str], NullIsEmptyList] = Field(default_factory=list)
    attributes: Annotated[JsonObject, NullIsEmptyMap] = Field(default_factory=dict)


class Identity(Event):
    """A principal that intake has established, and the delegate that spoke for them, if any."""

    id: str
    tenant: str | None = None
    roles: list[str] = Field(default_factory=list)
    attributes: JsonObject = Field(default_factory=dict)
    delegate: str | None = None

    def is_same_person(self, other: "Identity | None") -> bool:
        return other is not None and (self.tenant, self.id) == (other.tenant, other.id)
