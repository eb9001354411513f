"""What a lease may take for its own, and what it does about a stop, trouble and its end."""

from typing import Literal

from tpuflow.core.model import Stored


class Policy(Stored):
    #: Which TPU of the lease's name is its own, besides the very one that it has attached to:
    #: that of its latest `request`, any with its `owner` label, that or an `unlabelled` one,
    #: or `none`.
    claims: Literal["request", "owner", "unlabelled", "none"] = "request"
    #: The name is the user's, so people may have made, stopped or replaced the TPU on purpose.
    adopts: bool = False
    #: It neither creates nor deletes. It takes turns on the TPU, and leaves no trace there.
    borrows: bool = False
    when_stopped: Literal["replace", "wait", "end"] = "replace"
    #: The TPU outlives the lease.
    keeps: bool = False
    #: It may last for weeks, so it outwaits trouble, and can watch by the API alone.
    is_patient: bool = False
    #: A command is waiting, so failing calls soon end it. It runs no steps, and acts as a person.
    is_interactive: bool = False
    startup_is_job: bool = False


TEST = Policy()
BORROWED = Policy(borrows=True)
BABYSIT = Policy(adopts=True, when_stopped="wait", keeps=True, is_patient=True)
FLEET = Policy(claims="owner", adopts=True, when_stopped="end", is_interactive=True)
#: For a command or a sweep that has found one TPU.
ONE_OFF = Policy(claims="none", adopts=True, is_interactive=True)
