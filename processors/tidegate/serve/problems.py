"""Errors, as the problem details of RFC 9457."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from tidegate.errors import InputError, TidegateError

log = logging.getLogger("tidegate.serve")

MEDIA_TYPE = "application/problem+json"
_RETRY_SECONDS = "2"


class ProblemDetails(BaseModel):
    """Why a call failed: `code` is for programs, and `detail` for people."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str


class Problem(TidegateError):
    """Ends a call. Its message goes to the caller, so it names no address and no secret."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = dict(headers or {})
        if status in (429, 503):
            self.headers["Retry-After"] = _RETRY_SECONDS

    def response(self) -> Response:
        title = HTTPStatus(self.status).phrase
        body = ProblemDetails(title=title, status=self.status, detail=str(self), code=self.code)
        return Response(body.model_dump_json(), self.status, self.headers, MEDIA_TYPE)


def as_problem(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case InputError():
            return Problem(400, "invalid", str(error))
        case RequestValidationError():
            # The caller chose the name of an unknown field, so it is cut and escaped.
            places = [
                f"{'.'.join(repr(str(part)[:40])[1:-1] for part in each['loc'])}: {each['msg']}"
                for each in error.errors()[:5]
            ]
            return Problem(400, "invalid", "; ".join(places))
        case HTTPException():
            status = HTTPStatus(error.status_code)
            return Problem(status.value, status.name.lower(), f"{status.phrase}.", error.headers)
    return Problem(500, "internal", "The server failed. Sending the same id again is safe.")


def answer_with_problems(app: FastAPI) -> None:
    async def answer(_: Request, error: Exception) -> Response:
        return as_problem(error).response()

    for kind in (Problem, InputError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, answer)
