"""What an observer remembers across a deferral."""

from pydantic import BaseModel

from tpuflow.core.observation import Phase


class Failures(BaseModel):
    since: float
    latest: float
    message: str
    is_permanent: bool


class Memory(BaseModel):
    """What one watcher hands to the next. Losing it costs nothing but time. A stored format."""

    run: str | None = None
    offsets: dict[int, int] = {}
    doubt: float = 0
    #: What the API has said while the doubt lasted. None when there is no doubt.
    doubt_in: Phase | None = None
    looked_at: float = 0
    #: Since when the call for the workers' host keys has been failing.
    host_keys_unread_since: float | None = None
    #: By number of request: what the cloud said of a lost TPU before a watcher deleted it.
    lost_as: dict[int, str] = {}
    #: By call, those whose last try failed.
    failures: dict[str, Failures] = {}
