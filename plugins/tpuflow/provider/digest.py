"""One message for a whole run."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from typing import Any, cast

from airflow.sdk import Context

from tpuflow.core.errors import BadInput, TryAgain
from tpuflow.core.findings import Finding
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import Result
from tpuflow.provider.summary import Reported, TpuSummaryOperator
from tpuflow.results.digest import Digest, digest

Notifier = Callable[[Context], object]

#: What an e-mail notifier is given where it has nothing of its own.
MAIL_FIELDS = {"subject": "{{ digest.subject }}", "html_content": "{{ digest.html }}"}
SENT = "tpuflow-digest-sent"


class TpuDigestOperator(TpuSummaryOperator):
    """Sends one digest of the run, which tells new failures from known ones and from the cloud's.

    Notifiers find it in their context as `digest`, with `subject`, `text`, `html` and `ok`. It is
    a value in their templates, never a template, so a log's `{{` stays as it is.

    :param notifiers: Airflow notifiers, or functions of the context.
    :param only_problems: Send nothing if every test passed or was skipped, with no flag.
    """

    def __init__(
        self,
        *,
        notifiers: Notifier | Sequence[Notifier],
        only_problems: bool = False,
        task_id: str = "digest",
        **kwargs: Any,
    ) -> None:
        super().__init__(task_id=task_id, **kwargs)
        self.notifiers = list(notifiers) if isinstance(notifiers, Sequence) else [notifiers]
        if not (self.notifiers and all(map(callable, self.notifiers))):
            raise BadInput("`notifiers` takes Airflow notifiers, such as SmtpNotifier(to=...).")
        self.only_problems = only_problems

    def execute(self, context: Context) -> None:
        results, missing = [], []
        for each in self.reported(context):
            if each.result or each.state == "skipped":
                results.append(each.result or _skipped_result(each, context))
            else:
                missing.append(f"{each.test}: its report task is {each.state or 'not done'}")
        message = digest(self.dag_id, results, missing)
        self.say(message.text)
        if missing or not self.only_problems or not all(map(_is_clean, results)):
            send_digest(message, self.notifiers, context)


def with_mail(notifiers: Sequence[Notifier], addresses: Sequence[str]) -> list[Notifier]:
    if not addresses:
        return [*notifiers]
    from airflow.providers.smtp.notifications.smtp import SmtpNotifier

    return [*notifiers, SmtpNotifier(to=list(addresses))]


def send_digest(message: Digest, notifiers: Sequence[Notifier], context: Context) -> None:
    """One that fails does not hold up the others, and a retry repeats only those that did."""
    task_state = context["task_state_store"]
    sent = cast("list[str]", task_state.get(SENT) or [])
    failures = []
    for index, notifier in enumerate(notifiers):
        if (key := f"{index}:{hashlib.sha256(message.text.encode()).hexdigest()}") in sent:
            continue
        try:
            _with_mail_defaults(notifier)(cast("Context", {**context, "digest": message}))
        except Exception as error:  # Each notifier has errors of its own.
            context["task"].log.exception("Could not send the digest")
            failures.append(f"{type(notifier).__name__}: {error}")
        else:
            sent = [*sent, key]
            task_state.set(SENT, list(sent))
    if failures:
        raise TryAgain(f"The digest was not sent by {'; '.join(failures)}")
    task_state.delete(SENT)  # Clearing this task sends it again.


def _with_mail_defaults(notifier: Notifier) -> Notifier:
    """A notifier renders its fields in place, and a second use would render the digest itself."""
    fresh = copy.copy(notifier)
    if MAIL_FIELDS.keys() <= set(getattr(fresh, "template_fields", ())):
        for name, template in MAIL_FIELDS.items():
            if getattr(fresh, name) is None:
                setattr(fresh, name, template)
    return fresh


def _is_clean(result: Result) -> bool:
    fine = result.outcome in (Outcome.PASSED, Outcome.SKIPPED)
    is_slow = result.confirmation and result.confirmation.finding is Finding.ENVIRONMENT
    return fine and result.stored and not (result.leaked or result.stale or is_slow)


def _skipped_result(reported: Reported, context: Context) -> Result:
    return Result(
        id="",
        dag=reported.task.dag_id,
        run=context["ti"].run_id,
        test=reported.test,
        night=reported.task.plan_task.night(context),
        outcome=Outcome.SKIPPED,
        started_at=0,
        ended_at=0,
    )
