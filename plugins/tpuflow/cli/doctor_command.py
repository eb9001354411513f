"""What `tpuflow doctor` does at a terminal: its question, signals, report and exit code."""

import asyncio
import os
import secrets
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

import typer

from tpuflow.cli import doctor_prompt
from tpuflow.cli.common import print_json
from tpuflow.cli.options import INTERRUPTED
from tpuflow.cli.terminal import Log, echo, handling_stop_signals
from tpuflow.cloud.credentials import default_credentials
from tpuflow.core.names import Owner
from tpuflow.settings import Settings
from tpuflow.tools.doctor.checks import Examination
from tpuflow.tools.doctor.findings import as_text
from tpuflow.tools.doctor.report import check_writable, render_report
from tpuflow.tools.doctor.scope import Scope
from tpuflow.tools.doctor.workers import how_to_delete


class DoctorCommand:
    def __init__(self, settings: Settings, scope: Scope, report: Path | None, *, yes: bool) -> None:
        run = secrets.token_hex(4)
        owner = Owner(
            deployment=settings.identity()[0], dag="doctor", run=f"cli__{run}", test="doctor"
        )
        self._log, self._yes = Log(), yes
        say = self._log.about("doctor")
        self._examination = Examination(settings, scope, owner, say, self._approve)
        if report:
            check_writable(report)
        elif scope.creates:
            report = settings.home / "doctor" / f"report-{time.strftime('%Y%m%d-%H%M%S')}-{run}.md"
        self._report = report

    def run(self, *, as_json: bool) -> None:
        examination = self._examination
        with self._reporting():
            with self._log:
                asyncio.run(self._examine())
            findings = examination.findings
            if as_json:
                print_json([asdict(finding) for finding in findings])
            else:
                echo(as_text(findings))
        if examination.is_stopped:
            raise typer.Exit(INTERRUPTED)
        if examination.is_declined or any(finding.status == "failed" for finding in findings):
            raise typer.Exit(1)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """The report is most needed after an error that nobody foresaw."""
        try:
            yield
        finally:
            if notice := self._write_report():
                echo(notice, err=True)

    async def _examine(self) -> None:
        with handling_stop_signals(self._on_signal):
            await self._examination.run(partial(default_credentials, self._examination.settings))

    async def _approve(self, quote: str) -> bool:
        self._log.write(quote)
        if self._yes or not doctor_prompt.can_ask():
            return True
        # A TPU of the user's own size can cost hundreds an hour, so silence is not enough.
        return await doctor_prompt.ask(
            self._log.write, must_answer=self._examination.scope.is_exact
        )

    def _on_signal(self, number: int) -> None:
        """No signal ends a release: terminals repeat theirs, and people press Ctrl-C twice."""
        examination = self._examination
        is_repeat, seen = examination.is_stopped, examination.evidence
        examination.stop()
        if not (seen and seen.leak):
            return
        if not is_repeat:
            self._log.write(f"Stopping, and giving {seen.name} back.")
            self._write_report()  # A supervisor's SIGKILL may come before the TPU is gone.
        elif number == signal.SIGINT:
            self._log.write(
                f"Still giving {seen.name} back, which can take minutes. To leave anyway, run "
                f"`kill -9 {os.getpid()}`, and later `{how_to_delete(seen)}`."
            )

    def _write_report(self) -> str:
        """Return what to tell the user. A report that fails does not change the exit code."""
        if not self._report:
            return ""
        try:
            self._report.parent.mkdir(parents=True, exist_ok=True)
            self._report.write_text(render_report(self._examination), "utf-8")
        except OSError as error:
            return f"warning: The report could not be written to {self._report}: {error.strerror}."
        return f"A report without secrets is in {self._report}. You can attach it to a bug report."
