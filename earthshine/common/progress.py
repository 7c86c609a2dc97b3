"""Progress bars. They go to stderr, so that stdout holds only results."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

console = Console(stderr=True)


def create_progress_bar(transient: bool = False) -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.percentage:>3.0f}%"),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=transient,
        disable=transient and not console.is_terminal,
        refresh_per_second=2,
        redirect_stdout=False,
    )


@contextmanager
def suppress_logging(library: str) -> Iterator[None]:
    """Silence the logger of `library`, whose failures are also raised as exceptions."""
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


class ConsoleHandler(logging.Handler):
    """Prints log lines above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        console.out(self.format(record), highlight=False)
