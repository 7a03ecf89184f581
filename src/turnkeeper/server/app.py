"""Puts the HTTP application together."""

import importlib
import pkgutil
from functools import cache

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from turnkeeper import __version__
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.server import routes
from turnkeeper.server.context import Service
from turnkeeper.server.middleware import RequestMiddleware
from turnkeeper.server.openapi import build_openapi_document
from turnkeeper.server.routes.console_pages import show_not_found
from turnkeeper.server.routing import Router


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        faults = (f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        raise TurnkeeperError.of("invalid_request", "; ".join(faults))
    code = "method_not_allowed" if getattr(error, "status_code", None) == 405 else "not_found"
    from_browser = "text/html" in request.headers.get("accept", "")
    if code == "not_found" and from_browser and not request.url.path.startswith("/v1"):
        return await show_not_found()
    raise TurnkeeperError.of(code, f"There is no route {request.method} {request.url.path}.")


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="Turnkeeper",
        version=__version__,
        # The stock documentation pages load scripts from another site.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service
    modules = (f"{routes.__name__}.{module.name}" for module in pkgutil.iter_modules(routes.__path__))
    routers: list[Router] = [importlib.import_module(name).router for name in modules]
    for router in routers:
        app.include_router(router.api)
    shapes = [shape for router in routers for shape in router.shapes]
    app.openapi = cache(lambda: build_openapi_document(app, shapes))  # type: ignore[method-assign]
    app.add_exception_handler(RequestValidationError, _refuse)
    app.add_exception_handler(HTTPException, _refuse)
    app.add_middleware(RequestMiddleware, service=service)
    return app
