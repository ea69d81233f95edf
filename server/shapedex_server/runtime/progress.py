"""Progress reports of a call."""

from collections.abc import Callable
from dataclasses import dataclass

type ProgressCallback = Callable[[str, int, int], None]
"""Takes the stage's name, its number of completed steps and its total number of steps."""


@dataclass
class ProgressReporter:
    """Forwards reports to `callback`, or discards them if it is None."""

    callback: ProgressCallback | None = None

    def report(self, stage_name: str, completed_count: int, total_count: int) -> None:
        if self.callback:
            self.callback(stage_name, completed_count, total_count)
