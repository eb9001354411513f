"""The entries of `notify`: who is told, and by which connection. Also a stored format."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from tpuflow.core.errors import BadInput, nearest
from tpuflow.core.model import Model, OneOrMany, Text, is_stored
from tpuflow.core.names import OwnerName
from tpuflow.core.text import MAIL_ADDRESS
from tpuflow.core.validation import Location

RouteKind = Literal["email", "slack", "webhook", "github"]
KINDS: tuple[RouteKind, ...] = get_args(RouteKind)
GITHUB_CONNECTION = "github_default"

#: An address, the path of Slack's webhook, or a token of Slack's or GitHub's.
_SECRET = re.compile(r"/|\b(xox[a-z][-.]|gh[pousr]_[A-Za-z0-9]{20}|github_pat_\w{20})")
_REPOSITORY = r"[A-Za-z0-9][\w-]{0,38}/(?!\.+$)[\w.-]{1,100}"


def may_be_secret(text: str) -> bool:
    return bool(_SECRET.search(text))


def _mail_address(text: str, info: ValidationInfo) -> str:
    """No braces, as Airflow would render them."""
    if is_stored(info) or re.fullmatch(MAIL_ADDRESS, text):
        return text
    if may_be_secret(text):
        raise BadInput(
            "is not an e-mail address. Keep an address or a token in an Airflow connection, "
            "and write {slack: CONNECTION} or {webhook: CONNECTION}."
        )
    if kind := re.match(rf"({'|'.join(KINDS)})\b[:= ]*([\w.-]*)$", text):
        example = kind[2] or {"email": "ADDRESS", "github": "OWNER/REPO"}.get(kind[1], "CONNECTION")
        hint = f"Did you mean {{{kind[1]}: {example}}}?"
    else:
        hint = "Write several as a list."
    raise BadInput(f"{text!r} is not one e-mail address. {hint}")


def _connection_id(text: str, info: ValidationInfo) -> str:
    if is_stored(info) or (re.fullmatch(r"[\w.-]{1,250}", text) and not may_be_secret(text)):
        return text
    if text.startswith("#"):
        hint = "A channel is written {slack: CONNECTION, channel: '#name'}."
    else:
        hint = "The address or token itself belongs in that connection."
    raise BadInput(f"must be the id of an Airflow connection. {hint}")


def _repository(text: str, info: ValidationInfo) -> str:
    if is_stored(info) or (re.fullmatch(_REPOSITORY, text, re.A) and not text.endswith(".git")):
        return text
    site = r"((https://|git@)?github\.com[/:])?"
    meant = re.fullmatch(rf"{site}(?P<name>{_REPOSITORY}?)(\.git|/issues)?/?", text, re.A)
    hint = f" Did you mean {meant['name']!r}?" if meant else ""
    raise BadInput(f"must be a repository, written OWNER/REPO.{hint}")


def _channel(text: str, info: ValidationInfo) -> str:
    if is_stored(info) or (re.fullmatch(r"#?[\w.-]{1,80}", text) and not may_be_secret(text)):
        return text
    raise BadInput("must be one channel's name or id, such as '#tpu-alerts'.")


ConnectionId = Annotated[Text, AfterValidator(_connection_id)]


class Route(Model):
    """An e-mail address, or a map with one of `email`, `slack`, `webhook` and `github`."""

    email: Annotated[str, AfterValidator(_mail_address)] | None = None
    """An address that gets the digest through Airflow's SMTP connection."""
    slack: ConnectionId | None = None
    """The id of an Airflow connection that holds a Slack incoming webhook or API token."""
    channel: Annotated[Text, AfterValidator(_channel)] | None = None
    """With `slack` and an API token: the channel to post to."""
    webhook: ConnectionId | None = None
    """The id of an Airflow HTTP connection. The digest is posted to it as JSON."""
    github: Annotated[str, AfterValidator(_repository)] | None = None
    """The repository that gets an issue for each problem, as `OWNER/REPO`."""
    connection: ConnectionId | None = None
    """With `github`: the Airflow connection with the token. Default: `github_default`."""
    owner: OwnerName | None = None
    """Report only on the tests of this owner."""

    @model_validator(mode="after")
    def _leads_to_one_place(self, info: ValidationInfo) -> Self:
        if is_stored(info):
            return self
        kinds = [f"`{kind}`" for kind in KINDS if getattr(self, kind)]
        if not kinds:
            raise BadInput("needs one of `email`, `slack`, `webhook` and `github`.")
        if len(kinds) > 1:
            raise BadInput(f"has {' and '.join(kinds)}. Make each an entry of its own in a list.")
        if self.channel and not self.slack:
            raise BadInput("has `channel`, which only goes with `slack`.")
        if self.connection and not self.github:
            raise BadInput("has `connection`, which only goes with `github`.")
        return self

    @property
    def kind(self) -> RouteKind | None:
        """None for a kind that a later release has stored."""
        return next((kind for kind in KINDS if getattr(self, kind)), None)

    def __str__(self) -> str:
        target = f"{self.kind} {getattr(self, self.kind)}" if self.kind else "an unknown route"
        return " ".join(filter(None, (target, self.channel, self.owner and f"for {self.owner}")))


def _entry(value: Any, _: ValidatorFunctionWrapHandler, info: ValidationInfo) -> str | Route:
    """As a union it would be refused twice, once as each member."""
    if isinstance(value, str):
        return _mail_address(value, info)
    if not isinstance(value, dict | Route):
        raise BadInput("must be an e-mail address, or a map such as {slack: CONNECTION}.")
    return Route.from_stored(value) if is_stored(info) else Route.model_validate(value)


def _stored_entry(value: Any, _: ValidatorFunctionWrapHandler) -> str | Route:
    return value if isinstance(value, str | Route) else Route.from_stored(value)


#: A plain address stays text, which is all that the first release can read.
NotifyEntry = str | Route
Notify = Annotated[tuple[Annotated[NotifyEntry, WrapValidator(_entry)], ...], OneOrMany]
StoredNotify = tuple[Annotated[NotifyEntry, WrapValidator(_stored_entry)], ...]


def to_stored(entries: Iterable[NotifyEntry]) -> list[Any]:
    return [e if isinstance(e, str) else e.model_dump(exclude_none=True) for e in entries]


def from_stored(stored: Iterable[Any]) -> list[NotifyEntry]:
    return [each if isinstance(each, str) else Route.from_stored(each) for each in stored]


def split_addresses(entries: Iterable[NotifyEntry]) -> tuple[list[str], list[Route]]:
    """Return the addresses that share one mail about all tests, and the other routes."""
    routes = [Route.from_stored({"email": e}) if isinstance(e, str) else e for e in entries]
    addresses = [route.email for route in routes if route.email and not route.owner]
    others = [route for route in routes if route.owner or not route.email]
    # GitHub takes longest, so it comes last.
    others.sort(key=lambda route: route.kind == "github")
    return list(dict.fromkeys(addresses)), list(dict.fromkeys(others))


def for_owner(entries: Iterable[NotifyEntry], owner: str | None) -> list[NotifyEntry]:
    """The entries that hear about a test of this owner."""
    return [each for each in entries if isinstance(each, str) or each.owner in (None, owner)]


def unknown_owners(
    entries: Sequence[NotifyEntry], owners: Collection[str | None]
) -> Iterator[tuple[Location, str]]:
    """Such a route would never say a word."""
    known = sorted({owner for owner in owners if owner})
    for index, entry in enumerate(entries):
        if isinstance(entry, Route) and entry.owner and entry.owner not in known:
            listed = f" Choose from {', '.join(known[:20])}." if known else ""
            hint = nearest(entry.owner, known) or listed or " Give a test that `owner`."
            yield ("notify", index, "owner"), f"no test has the owner {entry.owner!r}.{hint}"
