"""How a source is reached, which is the same on the controller and on the workers."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

from tpuflow.core.builds import Source

TOKEN_VARIABLE, USERNAME_VARIABLE = "TPUFLOW_GIT_TOKEN", "TPUFLOW_GIT_USERNAME"
NETWORK_PROTOCOLS = "https:http:ssh:git"
#: Git asks nobody for a password, and words its errors in English.
UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "LC_ALL": "C",
}

# Git exits with 128 for everything, so only its words tell. These suit both `re` and `grep -E`.
DENIED = (
    "authentication failed|could not read (username|password)|permission denied"
    "|(error:|http) 40[134]|repository .*not found"
)
#: A server that refuses also hangs up, so this overrules `TRANSIENT`.
REFUSED = f"{DENIED}|not our ref|unadvertised object|no space left"
TRANSIENT = (
    "could not resolve|unable to look up|(failed|unable) to connect|couldn.t connect"
    "|connection (refused|reset|closed)|timed out|too slow|unreachable|no route to host"
    "|empty reply|early eof|rpc failed|hung up|unexpected disconnect|(recv|send) failure"
    "|transfer closed|gnutls|ssl_(read|connect)|http/2 stream|error: (408|429|5[0-9][0-9])"
)

# `printf` is built into the shell, so the token is on no command line.
_HELPER = (
    '!f() { test "$1" != get || printf "username=%s\\npassword=%s\\n" '
    f'"${USERNAME_VARIABLE}" "${TOKEN_VARIABLE}" | tr -d "\\r"; }}; f'
)


def network_options(source: Source, silence: float = 60) -> list[str]:
    """Return git's options. They offer the token to the repository's own host, and to no other."""
    settings = ["http.lowSpeedLimit=1", f"http.lowSpeedTime={max(round(silence), 1)}"]
    if source.token:
        url = urlsplit(source.git)
        site = f"{url.scheme}://{url.netloc}"
        settings += [
            f"credential.{site}.helper=",  # Drops other helpers, which would store the token.
            f"credential.{site}.helper={_HELPER}",
            f"url.{site}/.insteadOf=git@{url.hostname}:",  # As submodules are often written.
        ]
    return [word for setting in settings for word in ("-c", setting)]


def local_path(source: Source) -> Path:
    """For a source that `is_path`."""
    if source.git.startswith("file://"):
        return Path(unquote(source.git.removeprefix("file://")))
    return Path(source.git).expanduser().absolute()
