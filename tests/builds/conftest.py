from datetime import date

import pytest

from tests.builds.helpers import secret
from tests.support.git import ISOLATED, Repo
from tests.support.git_server import running_git_server
from tpuflow.engine.images import ImageResolver
from tpuflow.settings import Settings
from tpuflow.store.database import Store
from tpuflow.tools.builds import BuildResolver


@pytest.fixture(autouse=True)
def _own_git_settings(monkeypatch):
    for name, value in {**ISOLATED, "no_proxy": "*"}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "served/app")


@pytest.fixture
def server(tmp_path):
    with running_git_server(tmp_path / "served") as running:
        yield running


@pytest.fixture(params=["path", "url"])
def address(request, repo):
    return (
        str(repo.path) if request.param == "path" else request.getfixturevalue("server").url(repo)
    )


@pytest.fixture
def settings(tmp_path):
    return Settings.load(home=tmp_path / "home", image_wait="1h")


@pytest.fixture
def run(settings):
    """Makes the resolver of a run in May 2026."""
    pins = Store.open(settings).pins

    def make(kind="manual", day=20, key="run", **more):
        night = date(2026, 5, day)
        return BuildResolver(ImageResolver(settings, night, kind, pins, key, secret, None, **more))

    return make
