"""Blocks a render's workers at a given frame, so that no test races against a render."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import earthshine
from earthshine import cli

PROCESS_TIMEOUT_S = 300


@dataclass(frozen=True)
class FrameGate:
    directory: Path
    first_blocked_frame: int

    def start_command(self, *arguments, **options):
        """Start the command line in a process group of its own, with the gate as a randomizer."""
        script_arguments = [self.directory, self.first_blocked_frame, *arguments]
        command = [sys.executable, __file__, *map(str, script_arguments)]
        return subprocess.Popen(command, start_new_session=True, **options)

    def open(self):
        (self.directory / "open").touch()

    def count_blocked_workers(self):
        return len(list(self.directory.glob("blocked.*")))

    def list_rendered_frames(self):
        """Return the index of each frame that passed the gate, with repetitions."""
        return [int(path.name.split(".")[1]) for path in self.directory.glob("frame.*")]


if __name__ == "__main__":
    directory, first_blocked_frame = sys.argv.pop(1), int(sys.argv.pop(1))

    def wait_at_gate(frame, rng):
        while frame.index >= first_blocked_frame and not Path(directory, "open").exists():
            Path(directory, f"blocked.{os.getpid()}").touch()
            time.sleep(0.1)
        Path(directory, f"frame.{frame.index}.{os.getpid()}").touch()
        return frame

    earthshine.render = partial(earthshine.render, randomizers=[wait_at_gate])
    cli.main()
