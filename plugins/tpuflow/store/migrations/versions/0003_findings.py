"""What further runs showed about a suspect value."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("tpuflow_points", sa.Column("finding", sa.Text))
