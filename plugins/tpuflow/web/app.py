"""The routes. Airflow guards none of a plugin's, so each one with data asks for a viewer."""

import hmac
from datetime import UTC, date, datetime
from http import HTTPStatus
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, FastAPI, Form, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import (
    FileResponse,
    HTMLResponse,
    RedirectResponse,
    Response,
    StreamingResponse,
)
from google.auth.credentials import Credentials

from tpuflow.core.errors import BadInput, TpuflowError
from tpuflow.core.result import Result
from tpuflow.core.validation import cause_of
from tpuflow.provider.hook import TpuHook
from tpuflow.results import accepting
from tpuflow.results.pages.evidence import Folder, gather
from tpuflow.results.pages.rendering import render, static_files
from tpuflow.results.pages.site import CHART_NIGHTS, Site
from tpuflow.results.recording import open_store
from tpuflow.settings import Settings
from tpuflow.web.access import ViewerDep
from tpuflow.web.held import held_tpus
from tpuflow.web.urls import Urls

LATEST_RUNS = 60
HEADERS = {
    # Plotly and the timelines set styles inline.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data:; form-action 'self'; "
    "frame-ancestors 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

router = APIRouter()
#: PostgreSQL cannot be asked for a text with a NUL in it.
NO_NUL = r"^[^\x00]*$"
Name = Annotated[str, Query(pattern=NO_NUL)]


def create_app() -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.include_router(router)
    for kind in (HTTPException, RequestValidationError, TpuflowError):
        app.add_exception_handler(kind, _explain)
    return app


def _settings(_: ViewerDep) -> Settings:
    return TpuHook().settings


SettingsDep = Annotated[Settings, Depends(_settings)]


def _credentials() -> Credentials:
    return TpuHook().credentials


def _site(settings: SettingsDep) -> Site:
    return Site(open_store(settings), Urls(), datetime.now(UTC).date())


SiteDep = Annotated[Site, Depends(_site)]


def _result(
    viewer: ViewerDep, site: SiteDep, run_id: Annotated[str, Query(alias="id", pattern=NO_NUL)]
) -> Result:
    """A run that the user may not see looks like one that does not exist."""
    result = site.store.runs.get(run_id)
    if result is None or not viewer.may_see(result.dag):
        raise HTTPException(404, "There is no such run, or you may not see its DAG.")
    return result


ResultDep = Annotated[Result, Depends(_result)]


@router.get("/")
def overview(
    viewer: ViewerDep,
    site: SiteDep,
    dag: Name = "",
    nights: Annotated[int, Query(ge=1, le=60)] = 14,
    until: Annotated[date | None, Query(ge=date(1970, 1, 1), le=date(9000, 1, 1))] = None,
) -> Response:
    dags = viewer.visible(dag for dag, _ in site.store.views.tests())
    return _page("TPU results", site.overview(dags, nights=nights, until=until, chosen=dag or None))


@router.get("/test")
def history(
    viewer: ViewerDep,
    site: SiteDep,
    dag: Name,
    test: Name,
    nights: Annotated[int, Query(ge=1, le=3650)] = CHART_NIGHTS,
    metric: str = "",
) -> Response:
    if not (viewer.may_see(dag) and (runs := site.recent_runs(dag, test, LATEST_RUNS))):
        raise HTTPException(404, "There is no such test, or you may not see its DAG.")
    return _page(test, site.test(runs, nights=nights, metric=metric))


@router.get("/run")
def run(viewer: ViewerDep, site: SiteDep, result: ResultDep) -> Response:
    form = None
    if metrics := accepting.acceptable(site.store, result):
        token = viewer.may_accept(result.dag) and viewer.token(result.id)
        form = render(
            "accept.html", result=result, token=token, metrics=metrics, max_note=accepting.MAX_NOTE
        )
    later = render(
        "evidence.html", result=result, steps=None, live=viewer.may_read_logs(result.dag)
    )
    return _page(result.test, site.run(result, evidence=later, form=form))


@router.post("/accept")
def accept(
    viewer: ViewerDep,
    site: SiteDep,
    result: ResultDep,
    token: Annotated[str, Form()] = "",
    note: Annotated[str, Form()] = "",
    metric: Annotated[list[str] | None, Form()] = None,
) -> Response:
    if not viewer.may_accept(result.dag):
        raise HTTPException(403, f"Accepting a level needs the right to edit {result.dag}.")
    if not hmac.compare_digest(token.encode(), viewer.token(result.id).encode()):
        raise HTTPException(403, "This form did not come from the run's page. Reload that page.")
    if not metric:
        raise HTTPException(400, "Choose at least one metric.")
    try:
        accepting.accept(site.store, result, note=note, author=viewer.name, metrics=metric)
    except BadInput as error:
        raise HTTPException(400, str(error)) from None
    return RedirectResponse(Urls().run(result.id), HTTPStatus.SEE_OTHER)


def _with_logs(viewer: ViewerDep, result: ResultDep) -> Result:
    if not viewer.may_read_logs(result.dag):
        raise HTTPException(403, f"You may not read the task logs of {result.dag}.")
    return result


@router.get("/evidence")
def evidence(settings: SettingsDep, result: Annotated[Result, Depends(_with_logs)]) -> Response:
    steps = gather(settings, result, _credentials)
    html = render("evidence.html", result=result, steps=steps, live=True)
    return HTMLResponse(html, headers=HEADERS)


@router.get("/file")
def download(
    settings: SettingsDep, result: Annotated[Result, Depends(_with_logs)], step: int, name: str
) -> Response:
    """Always an attachment: a job's HTML must not run with the user's Airflow session."""
    known = 0 <= step < len(result.artifacts)
    folder = Folder(settings, result.artifacts[step], _credentials) if known else None
    if folder is None or name not in folder.sizes:
        raise HTTPException(404, "The run has no such file.")
    saved_as = f"attachment; filename*=UTF-8''{quote(name.replace('/', '-'))}"
    headers = {**HEADERS, "Content-Disposition": saved_as}
    return StreamingResponse(folder.chunks(name), 200, headers, "application/octet-stream")


@router.get("/held")
async def held(viewer: ViewerDep, dag: str = "") -> Response:
    return HTMLResponse(await held_tpus(viewer, dag), headers=HEADERS)


@router.get("/static/{name}")
def static(name: str) -> Response:
    if name not in static_files():
        raise HTTPException(404, "There is no such file.")
    return FileResponse(static_files()[name], headers={"Cache-Control": "max-age=3600"})


def _page(title: str, body: str, status: int = 200) -> Response:
    return HTMLResponse(render("page.html", title=title, body=body), status, HEADERS)


def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status = HTTPStatus(error.status_code)
        text = "Log in to Airflow first." if status is HTTPStatus.UNAUTHORIZED else error.detail
    elif isinstance(error, RequestValidationError):
        status = HTTPStatus.BAD_REQUEST
        text = " ".join(f"{each['loc'][-1]}: {cause_of(each)}" for each in error.errors())
    else:
        status, text = HTTPStatus.SERVICE_UNAVAILABLE, str(error)
    return _page(status.phrase, render("problem.html", title=status.phrase, text=text), status)
