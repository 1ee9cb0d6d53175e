"""Cleans up after a supervisor that could not: one that got SIGKILL.

It reads "+ID" and "-ID" as process groups come and go. The supervisor's death closes the pipe, on any Unix,
and the reaper then kills the groups that remain and removes the scratch folder.
"""

import contextlib
import os
import shutil
import signal
import sys


def kill_group(group: int, number: int = signal.SIGKILL) -> None:
    """Signal a process group, if it is still there."""
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
        os.killpg(group, number)


def main(scratch: str) -> None:
    """Follow the groups until standard input closes, then clean up."""
    groups: set[int] = set()
    for line in sys.stdin:
        if line.startswith("+"):
            groups.add(int(line[1:]))
        else:
            groups.discard(int(line[1:]))
    for group in groups:
        kill_group(group)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
