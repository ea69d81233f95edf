"""An add that runs in a thread, reports its progress, and can be cancelled."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from shapedex.collection import Collection
from shapedex.database import Database
from shapedex.results.add_report import AddReport
from shapedex_proto.common.errors import Cancelled, Error

type AddFunction = Callable[[Collection], Sequence[AddReport]]
"""Calls `add` one or more times on the collection that it is passed, and returns the reports."""

_MAX_LISTED_FILES = 500


class AddJob:
    """Starts `add_files` on `collection`. Only the view named `view` shows the job's report."""

    def __init__(self, collection: Collection, add_files: AddFunction, view: str) -> None:
        self._cancellation = threading.Event()
        self._status: dict[str, Any] = {"state": "running", "collection": collection.name, "view": view}
        monitored_collection = Database(collection.transport, self._record_progress).collection(collection.name)

        def run_add() -> None:
            outcome: dict[str, Any] = {"state": "failed", "error": "internal error: the terminal has the traceback"}
            try:
                outcome = {"state": "done", "report": _encode_reports(add_files(monitored_collection))}
            except Error as error:
                outcome = {"state": "cancelled" if self._cancellation.is_set() else "failed", "error": str(error)}
            finally:
                self._status = self._status | outcome

        self._thread = threading.Thread(target=run_add, name="shapedex-ui-add")
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._status["state"] == "running"

    def get_status(self) -> dict[str, Any]:
        return self._status | {"is_cancelling": self._cancellation.is_set()}

    def cancel(self) -> None:
        """Stop at the next progress report. Committed batches are not rolled back."""
        self._cancellation.set()

    def join(self) -> None:
        self._thread.join()

    def _record_progress(self, stage_name: str, completed: int, total: int) -> None:
        if self._cancellation.is_set():
            raise Cancelled("the add was cancelled")
        self._status.update(stage=stage_name, completed=completed, total=total)


def _encode_reports(reports: Sequence[AddReport]) -> dict[str, Any]:
    files: dict[str, Sequence[tuple[str, str]]] = {
        "failed": [row for report in reports for row in report.failed],
        "ignored": [row for report in reports for row in report.ignored],
        "notes": [(path, text) for report in reports for text, paths in report.notes.items() for path in paths],
    }
    return {
        **{name: sum(getattr(report, name) for report in reports) for name in ("added", "skipped", "rejected")},
        "low_confidence_count": sum(len(report.low_confidence_ids) for report in reports),
        "orphan_count": sum(len(report.orphaned_annotations) for report in reports),
        "dropped": sum((report.dropped for report in reports), Counter()),
        **{
            name: {"count": len(rows), "rows": [(Path(path).name, text) for path, text in rows[:_MAX_LISTED_FILES]]}
            for name, rows in files.items()
        },
    }
