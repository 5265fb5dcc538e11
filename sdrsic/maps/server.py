"""The server behind `sdrsic explore`. It answers only this machine, and only with the token that its link holds."""

import json
import secrets
import socket
import warnings
import webbrowser
from collections.abc import Awaitable, Callable
from functools import lru_cache
from threading import Thread
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import Body, FastAPI, Path, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from rasterio.errors import NotGeoreferencedWarning
from starlette.middleware.trustedhost import TrustedHostMiddleware

from sdrsic.maps.collection import Collection, as_webp
from sdrsic.maps.finding import IndexCollection, Mark, Question
from sdrsic.maps.mosaic import SIDE
from sdrsic.maps.page import render
from sdrsic.maps.warping import View
from sdrsic.runtime.errors import SdrsicError
from sdrsic.runtime.progress import say

LOOPBACK = "127.0.0.1"
KEPT_TILES = 1024  # of imagery, in memory
HEADERS = {
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "strict-origin",  # the token must not reach a base map's server
}

Which = Literal["picture", "earlier"]
Style = Annotated[Literal["gpkg", "geojson", "csv"], Body(alias="format")]
Zoom = Annotated[int, Path(ge=0, le=24)]
Place = Annotated[int, Path(ge=0, lt=2**24)]


def serve(collection: Collection, basemap: dict[str, str] | None, port: int, browser: bool) -> None:
    """Print the link, and serve until the user ends the program. Port 0 stands for any free one."""
    token = secrets.token_urlsafe(24)
    app = make_app(collection, basemap, token)
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise SdrsicError(f"Port {port} cannot be used ({error.strerror}). Give another --port, or none.") from None
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)  # rasterio's own filter fails among threads
    with listener:
        link = f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
        say(f"Open this link to explore {collection.name}. Your work is saved as you go, and Ctrl-C stops the server.")
        print(link, flush=True)
        if browser:  # a browser that runs in the terminal would not return
            Thread(target=webbrowser.open, args=[link], daemon=True).start()
        if isinstance(collection, IndexCollection):
            Thread(target=collection.warm_up, daemon=True).start()
        config = uvicorn.Config(
            app, log_level="error", access_log=False, proxy_headers=False, timeout_graceful_shutdown=2
        )
        uvicorn.Server(config).run([listener])


def make_app(collection: Collection, basemap: dict[str, str] | None, token: str) -> FastAPI:
    silent: Any = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)
    app = FastAPI(openapi_url=None, telemetry=silent)
    mosaics = collection.mosaics

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        own = f"http://{request.headers.get('host')}"
        if request.headers.get("origin", own) != own:
            return PlainTextResponse("Another site may not use this server.", 403)
        if not secrets.compare_digest(request.query_params.get("token", "").encode(errors="replace"), token.encode()):
            refusal = "This link is not the current one. Open the link that `sdrsic explore` printed."
            return PlainTextResponse(refusal, 403) if request.method == "GET" else _json({"detail": refusal}, 403)
        response = await answer(request)
        is_picture = response.headers.get("content-type") == "image/webp"
        response.headers.update(HEADERS | {"Cache-Control": "private, max-age=86400" if is_picture else "no-store"})
        return response

    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"])

    @app.exception_handler(SdrsicError)
    @app.exception_handler(OSError)
    def refuse(request: Request, error: Exception) -> Response:
        return _json({"detail": str(error)}, 409)

    @app.get("/")
    def page() -> Response:
        data = collection.data() | {"name": collection.name.partition(".")[0], "basemap": basemap, "token": token}
        return HTMLResponse(render(collection.name, data, collection.script).encode(errors="backslashreplace"))

    @lru_cache(KEPT_TILES)
    def drawn(which: Which, zoom: int, column: int, row: int, date: str) -> bytes:
        return as_webp(mosaics.get(which, mosaics["picture"]).tile(View.of_tile(zoom, column, row, SIDE), date))

    @app.get("/imagery/{which}/{zoom}/{column}/{row}")
    def imagery(which: Which, zoom: Zoom, column: Place, row: Place, date: str = "") -> Response:
        return Response(drawn(which, zoom, column % 2**zoom, row % 2**zoom, date), media_type="image/webp")

    @app.get("/{which}/{number}")
    def picture(which: Which, number: int) -> Response:
        return Response(collection.picture(number, which), media_type="image/webp")

    @app.post("/caption")
    def correct(id: Annotated[int, Body()], caption: Annotated[str, Body(max_length=5000)]) -> dict[str, int]:
        return {"corrected": collection.correct(id, caption)}

    @app.post("/export")
    def export(style: Style, ids: Annotated[list[int], Body()]) -> Response:
        return Response(collection.export(collection.rows(ids), "selection", style))

    if isinstance(collection, IndexCollection):
        _add_finding(app, collection)
    return app


def _add_finding(app: FastAPI, index: IndexCollection) -> None:
    @app.post("/answer")
    def answer(question: Question) -> Response:
        return _json(index.answer(question))

    @app.post("/at")
    def at(question: Question) -> Response:
        return _json(index.at(question))

    @app.post("/mark")
    def mark(mark: Mark) -> None:
        index.mark(mark)

    @app.get("/layer/{zoom}/{column}/{row}")
    def layer(zoom: Zoom, column: Place, row: Place, text: str, date: str = "") -> Response:
        view = View.of_tile(zoom, column % 2**zoom, row % 2**zoom, SIDE)
        return Response(as_webp(index.layer_tile(Question(text=text, date=date), view)), media_type="image/webp")

    @app.post("/export/answer")
    def export_answer(style: Style, question: Question) -> Response:
        return Response(index.export_answer(question, style))

    @app.post("/export/corrections")
    def export_corrections() -> Response:
        return Response(index.export_corrections())


def _json(value: object, status: int = 200) -> Response:
    """Answer with JSON in ASCII, which can also carry a file's name that is not UTF-8."""
    return Response(json.dumps(value, separators=(",", ":")), status, media_type="application/json")
