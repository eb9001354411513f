import socket
import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tpuflow.core.errors import BadInput, TryAgain
from tpuflow.settings import Settings
from tpuflow.store import connection, tables
from tpuflow.store.database import Store, StoreDown


def test_the_migrations_make_the_declared_tables(store):
    with store.database.read() as open_connection:
        options = {"version_table": tables.VERSION_TABLE}
        context = MigrationContext.configure(open_connection, opts=options)
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.REVISION


def test_a_store_of_a_newer_version_is_left_alone(store, store_settings):
    with store.database.write() as open_connection:
        open_connection.execute(sa.text("UPDATE tpuflow_version SET version_num = '9999'"))
    with pytest.raises(StoreDown, match="newer tpuflow"):
        Store.open(store_settings)


@pytest.mark.real_clock
def test_a_server_that_never_answers_is_down_and_its_password_is_not_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        url = f"postgresql://me:hunter%402@127.0.0.1:{port}/db?password=swordfish"
        with pytest.raises(TryAgain, match=f"127.0.0.1:{port}/db is down") as raised:
            Store.open(Settings(home=tmp_path, database_url=url))
    assert "hunter" not in str(raised.value)
    assert "swordfish" not in str(raised.value)
    assert raised.value.__suppress_context__


def test_a_file_that_is_no_database_is_down_and_unharmed(tmp_path):
    (tmp_path / "tpuflow.db").write_text("notes" * 100)
    with pytest.raises(StoreDown, match="not a database"):
        Store.open(Settings(home=tmp_path))
    assert (tmp_path / "tpuflow.db").read_text() == "notes" * 100


@pytest.mark.parametrize(
    "url",
    ["hunter2", "mysql://me:hunter2@127.0.0.1/db", "sqlite://", "postgres://me:a@hunter2@/db"],
)
def test_a_wrong_url_is_refused_without_showing_it(tmp_path, url):
    with pytest.raises(BadInput) as raised:
        Store.open(Settings(home=tmp_path, database_url=url))
    assert "hunter2" not in str(raised.value)


def test_home_may_have_any_name(tmp_path):
    home = tmp_path / "50%25 of it? yes#"
    Store.open(Settings(home=home))
    assert (home / "tpuflow.db").stat().st_size > 0


@pytest.mark.real_clock
def test_a_migrated_store_opens_without_alembic(tmp_path):
    Store.open(Settings(home=tmp_path))
    script = (
        "import sys, tpuflow.results.readers, tpuflow.results.artifacts;"
        "assert 'sqlalchemy' not in sys.modules;"
        "from tpuflow.results.recording import Settings, open_store;"
        "open_store(Settings(home=sys.argv[1]));"
        "assert 'alembic' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 0


def test_documents_are_kept_by_realm_kind_and_key(store):
    elsewhere = Store(store.database, "emulator")
    for key, body in (("b", "1"), ("a'; --", "2"), ("b", "3")):
        store.documents.put("spec", key, body)
    store.documents.put("journal", "b", "4")
    elsewhere.documents.delete("spec", "b")
    assert store.documents.list("spec") == {"a'; --": "2", "b": "3"}
    assert elsewhere.documents.list("spec") == {}
    store.documents.delete("spec", "b")
    assert store.documents.get("spec", "b") is None
    assert store.documents.get("journal", "b") == "4"


def test_the_first_pin_wins(store):
    assert store.pins.get("run") is None
    assert [store.pins.pin("run", digest) for digest in "ab"] == ["a", "a"]
    assert store.pins.get("run") == "a"
