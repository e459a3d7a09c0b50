"""Where a target's credentials are kept. Settings never hold a secret's value."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from tidegate.core.desk.base import Section
from tidegate.core.desk.urls import Url, UrlTemplate


def _variable(name: str) -> str:
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("must be the name of an environment variable, and not its value")
    return name


Variable = Annotated[str, AfterValidator(_variable)]
HeaderValue = Annotated[str, Field(pattern="^[ -~]*$")]


class Secret(Section):
    """A bare name is short for `env`. `prefix`, such as "Bearer ", goes before the value."""

    env: Variable | None = None
    file: str | None = None
    prefix: HeaderValue = ""

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, value: Any) -> Any:
        return {"env": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.env) == bool(self.file):
            raise ValueError("give either env or file")
        return self


class OAuth2(Section):
    """The client-credentials grant. `parameters` are further fields, such as `audience`."""

    token_url: Url
    client_id: str = Field(min_length=1)
    client_secret: Secret
    scopes: list[str] = []
    parameters: dict[str, str] = {}
    credentials_in: Literal["header", "body"] = "header"

    @field_validator("token_url")
    @classmethod
    def _is_fixed(cls, url: str) -> str:
        if UrlTemplate(url).placeholders:
            raise ValueError("takes no placeholders")
        return url


class Auth(Section):
    oauth2: OAuth2
