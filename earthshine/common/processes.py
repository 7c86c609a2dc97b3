"""Child processes that end with their parent and leave no temporary files.

A child is a fresh interpreter, not a `multiprocessing` process, so a user's script needs no
`__main__` guard. Messages are pickles on the child's stdin and stdout.
"""

import io
import os
import pickle
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, NoReturn

import cloudpickle
from filelock import FileLock

from earthshine.common.errors import UserError

_DIRECTORY_PREFIX = f"earthshine-{platform.node()}-"  # locks may not reach other hosts
_PAYLOAD_NAME = "payload.pickle"
_LOCK_NAME = "parent.lock"
_KILL_TIMEOUT_S = 30  # a process that is stuck in a driver or on NFS outlives even SIGKILL

# Its stdin closes when the parent dies. It runs in its own session, so that it survives a signal to
# the parent's process group, and it does not depend on a child that may be hung.
_CLEANUP_SCRIPT = """
import contextlib, os, shutil, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read()
with contextlib.suppress(OSError):
    os.kill(int(sys.argv[1]), 9)
shutil.rmtree(sys.argv[2], ignore_errors=True)
"""

type MessageQueue = SimpleQueue[tuple[ChildProcess, Any]]


class ChildProcess:
    """Runs `python -m module`, where the module calls `run_child`."""

    def __init__(
        self,
        module: str,
        payload: object,
        messages: MessageQueue,
        environment: Mapping[str, str],
        stderr: IO[bytes] | None = None,
    ) -> None:
        """`messages` gets `(self, message)` for each message, and `(self, None)` at the exit."""
        content = cloudpickle.dumps(payload)
        _delete_stale_directories()
        self._temporary = tempfile.TemporaryDirectory(
            prefix=_DIRECTORY_PREFIX, ignore_cleanup_errors=True
        )
        self.directory = Path(self._temporary.name)
        self._directory_lock = FileLock(self.directory / _LOCK_NAME, thread_local=False)
        self._directory_lock.acquire()
        (self.directory / _PAYLOAD_NAME).write_bytes(content)
        # The payload may refer to any module that this process can import.
        paths = {"TMPDIR": str(self.directory), "PYTHONPATH": os.pathsep.join(sys.path)}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            bufsize=0,
            env={**os.environ, **environment, **paths},
        )
        arguments = str(self.process.pid), str(self.directory)
        self._cleanup_process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=self._forward_messages, args=[messages], daemon=True).start()

    def write_payload(self, payload: object) -> None:
        """Replace the payload. The child must wait for a message before it loads it."""
        (self.directory / _PAYLOAD_NAME).write_bytes(cloudpickle.dumps(payload))

    def send(self, message: object) -> None:
        """Send a message that is smaller than a pipe's buffer. A dead child ignores it."""
        assert self.process.stdin
        with suppress(BrokenPipeError, ValueError):
            self.process.stdin.write(pickle.dumps(message))

    def close(self) -> None:
        """Kill the child, if it still runs, and delete its temporary directory."""
        for process in (self.process, self._cleanup_process):
            assert process.stdin
            process.kill()
            process.stdin.close()
        for process in (self.process, self._cleanup_process):
            with suppress(subprocess.TimeoutExpired):
                process.wait(_KILL_TIMEOUT_S)
        self._temporary.cleanup()
        self._directory_lock.release()

    def _forward_messages(self, messages: MessageQueue) -> None:
        assert self.process.stdout
        try:
            with io.BufferedReader(self.process.stdout) as stream:  # type: ignore[type-var]
                for message in _read_messages(stream):
                    messages.put((self, message))
        finally:
            messages.put((self, None))


class ParentConnection:
    """The child's end of a `ChildProcess`."""

    def __init__(self) -> None:
        self.directory = Path(sys.argv[1])
        self._stream, self._lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
        os.dup2(2, 1)  # whatever the child prints goes to stderr, and never among the messages

    def load_payload(self) -> Any:
        return pickle.loads((self.directory / _PAYLOAD_NAME).read_bytes())

    def receive_messages(self) -> Iterator[Any]:
        return _read_messages(sys.stdin.buffer)

    def send(self, message: object) -> None:
        content = pickle.dumps(message)
        with self._lock:
            self._stream.write(content)
            self._stream.flush()


def run_child(main: Callable[[ParentConnection], None]) -> NoReturn:
    """Run `main` and exit. A `UserError` or an `OSError` is sent to the parent as a message."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    parent, exit_status = ParentConnection(), 1
    try:
        main(parent)
        exit_status = 0
    except (UserError, OSError) as error:
        parent.send(error)
    except Exception:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(exit_status)  # Blender and NCCL can hang in their own clean-up


def _delete_stale_directories() -> None:
    """Delete those whose parent and cleanup process were both killed, as by a scheduler."""
    # A payload is written only after its directory is locked.
    for payload in Path(tempfile.gettempdir()).glob(f"{_DIRECTORY_PREFIX}*/{_PAYLOAD_NAME}"):
        with suppress(OSError), FileLock(payload.with_name(_LOCK_NAME), blocking=False):
            shutil.rmtree(payload.parent, ignore_errors=True)


def _read_messages(stream: IO[bytes]) -> Iterator[Any]:
    with suppress(EOFError, pickle.UnpicklingError):  # the writer has exited
        while True:
            yield pickle.load(stream)
