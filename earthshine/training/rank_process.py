"""The entry point of a training process that `distributed.run_on_every_rank` starts."""

import logging
from logging.handlers import QueueHandler

from earthshine.common.processes import ParentConnection, run_child
from earthshine.common.progress import ConsoleHandler
from earthshine.training.distributed import JOB_DONE, run_in_process_group


class _ForwardingHandler(QueueHandler):
    def __init__(self, parent: ParentConnection) -> None:
        logging.Handler.__init__(self)
        self._parent = parent

    def enqueue(self, record: logging.LogRecord) -> None:
        self._parent.send(record)


def run_job(parent: ParentConnection) -> None:
    job, rank, log_level, logs_to_console = parent.load_payload()
    # Only the process that draws the progress bar can print lines above it.
    handler = ConsoleHandler() if logs_to_console else _ForwardingHandler(parent)
    logger = logging.getLogger("earthshine")
    logger.setLevel(log_level)
    logger.addHandler(handler if rank.is_first else logging.NullHandler())
    run_in_process_group(job, rank, next(parent.receive_messages()))
    parent.send(JOB_DONE)


if __name__ == "__main__":
    run_child(run_job)
