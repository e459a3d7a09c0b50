"""The one web application. The console adds its own routes to it."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from pydantic import BaseModel

from tidegate.serve import routes, streams
from tidegate.serve.callers import PRINCIPAL_HEADER
from tidegate.serve.entrance import Entrance
from tidegate.serve.openapi import complete_document
from tidegate.serve.problems import MEDIA_TYPE, ProblemDetails, answer_with_problems

_DESCRIPTION = (
    "Send requests to a Tidegate desk, follow them, and decide what waits for a person. "
    f"A listed delegate names the person for whom it speaks in the `{PRINCIPAL_HEADER}` header, "
    "as a principal in JSON."
)
_PROBLEM = {MEDIA_TYPE: {"schema": ProblemDetails.model_json_schema()}}
_FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The call was refused, and nothing ran.", "content": _PROBLEM},
    503: {"description": "Try again. Sending the same id again is safe.", "content": _PROBLEM},
}


class Health(BaseModel):
    """`problem` says what is wrong, and is null if nothing is."""

    problem: str | None


def create_app(
    entrance: Entrance,
    *,
    takes_requests: bool,
    checks: Sequence[Callable[[], str | None]] = (),
) -> FastAPI:
    """Each of `checks` gives one more reason for which the server may be unhealthy."""
    app = FastAPI(
        title="Tidegate",
        version=version("tidegate"),
        description=_DESCRIPTION,
        # These pages would load scripts from another site.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        # Its spans and logs would hold request ids, and its logs the text of invalid bodies.
        telemetry={"tracing": False, "logs": False, "operation_spans": False},
    )
    app.state.entrance = entrance
    answer_with_problems(app)
    for_senders = [routes.requests, streams.results] if takes_requests else []
    for router in (*for_senders, routes.decisions, streams.approvals):
        app.include_router(router, prefix="/v1", responses=_FAILURES)
    app.include_router(_probes(entrance, checks))
    complete_document(app)
    return app


def _probes(entrance: Entrance, checks: Sequence[Callable[[], str | None]]) -> APIRouter:
    router = APIRouter(tags=["health"], responses={503: {"model": Health}})
    follower, no_token = entrance.backend.follower, {"security": list[object]()}

    def report(response: Response, *more: str | None) -> Health:
        problems = (*(check() for check in checks), follower.problem, *more)
        problem = next(filter(None, problems), None)
        response.status_code = 503 if problem else 200
        return Health(problem=problem)

    @router.get("/healthz", openapi_extra=no_token)
    async def health(response: Response) -> Health:
        """Whether the server is reading Kafka."""
        return report(response)

    @router.get("/readyz", openapi_extra=no_token)
    async def readiness(response: Response) -> Health:
        """Whether it has also read the older results, and so can answer for any request."""
        loading = "The server is still reading older results."
        return report(response, None if follower.loaded.is_set() else loading)

    return router
