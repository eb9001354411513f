"""Where each run came from, exclusions, and the conditions of a series."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column(
        "tpuflow_runs", sa.Column("source", sa.Text, nullable=False, server_default="airflow")
    )
    op.add_column("tpuflow_runs", sa.Column("excluded", sa.Text))
    op.add_column(
        "tpuflow_runs", sa.Column("counts", sa.Boolean, nullable=False, server_default=sa.true())
    )
    op.add_column(
        "tpuflow_series", sa.Column("conditions", sa.JSON, nullable=False, server_default="{}")
    )
    # Only an imported run has no journal.
    op.execute("""
        UPDATE tpuflow_runs SET source = 'import'
        WHERE pk IN (SELECT run_pk FROM tpuflow_details WHERE events = 0)
        AND substr(run, 1, 11) <> 'scheduled__'
    """)
    op.execute("UPDATE tpuflow_runs SET source = 'terminal' WHERE substr(run, 1, 5) = 'cli__'")
    op.execute("UPDATE tpuflow_runs SET counts = false WHERE superseded OR overridden")
    op.execute("""
        UPDATE tpuflow_runs SET counts = false
        WHERE source = 'terminal' AND (realm, dag, test) IN (
            SELECT realm, dag, test FROM tpuflow_runs WHERE source = 'airflow' AND counts
        )
    """)
