"""The container's first process: hide the host's files, run `ps7`, and hand over what it wrote.

The host imports this file too, so it must load on Python 3.9 with no library installed.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

# The only top folders that `nobody` may enter. No file of the host's is ever mounted in them.
PUBLIC = ("bin", "dev", "etc", "lib", "lib64", "proc", "sbin", "scratch", "sys", "usr", "venv")


def hide_from_nobody() -> None:
    """Close the container's own folders above the mounts. The host's files keep their modes."""
    private = [top for top in Path("/").iterdir() if top.is_dir() and top.name not in PUBLIC]
    for folder in filter(Path.exists, [*private, Path("/dev/shm"), Path("/dev/mqueue")]):
        folder.chmod(0o700)
    # All students run as `nobody`. None can list this folder, so none can find another's files.
    os.mkdir("/scratch")
    os.chmod("/scratch", 0o711)


def hand_over(folder: Path) -> None:
    """Give what root wrote to the folder's owner. With a rootless engine, that is root already."""
    owner = folder.stat()
    for parent, folders, files in os.walk(folder) if owner.st_uid else ():
        for path in (Path(parent, name) for name in folders + files):
            with suppress(OSError):  # a read-only mount, or a file system that has no owners
                if path.lstat().st_uid == 0:
                    os.lchown(path, owner.st_uid, owner.st_gid)


def main(working_folder: str, writable: list[str], arguments: list[str]) -> int:
    from autograder.sandbox.confine import why_not

    os.makedirs(working_folder, exist_ok=True)
    hide_from_nobody()
    lack = why_not()
    if arguments[0] == "grade":
        user = f"Students' code runs as the user nobody, because {lack}."
        print(f"In the container. {user if lack else 'It has the kernel sandbox.'}", flush=True)
    variables = {"PS7_SANDBOX": "user" if lack else "kernel", "TMPDIR": "/scratch"}
    ps7 = subprocess.Popen(
        ["ps7", *arguments], cwd=working_folder, env=os.environ | variables, process_group=0
    )
    for kind in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:  # each acts as Ctrl-C would
        signal.signal(kind, lambda *_: os.killpg(ps7.pid, signal.SIGINT))
    status = ps7.wait()
    for folder in writable:
        hand_over(Path(folder))
    if status == -signal.SIGKILL:
        print("ps7 was killed, most likely for lack of memory. Give fewer --jobs.", file=sys.stderr)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])))
