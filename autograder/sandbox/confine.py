"""The locks that a process puts on itself before it runs student code. None can be undone."""

import ctypes
import errno
import functools
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

# Landlock's system calls have these numbers on every architecture (see `man 7 landlock`).
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
WRITE_FILE, READ_FILE, READ_DIR, REMOVE_DIR, REMOVE_FILE = 2, 4, 8, 16, 32
MAKE_DIR, MAKE_FILE, EVERY_RIGHT = 128, 256, 2**13 - 1
SCRATCH = WRITE_FILE | READ_FILE | READ_DIR | REMOVE_DIR | REMOVE_FILE | MAKE_DIR | MAKE_FILE
PR_SET_PDEATHSIG, PR_SET_NO_NEW_PRIVS = 1, 38
CLONE_THREAD = 0x10000

# All that computing needs. There is no socket, fork, exec, kill, ptrace, chmod or setrlimit.
SYSTEM_CALLS = """
    read readv pread64 write writev pwrite64 lseek close dup dup2 dup3 ftruncate fsync pipe pipe2
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64
    getcwd chdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2
    brk mmap mremap munmap mprotect madvise membarrier get_mempolicy
    futex set_robust_list rseq sched_yield sched_getaffinity getcpu exit exit_group restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack poll ppoll select pselect6 pause
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage
    setitimer
    getpid getppid gettid getuid geteuid getgid getegid getrandom getrlimit uname sysinfo
"""


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: Any) -> int:
    values = [ctypes.c_long(x) if isinstance(x, int) else x for x in arguments]
    result = getattr(_libc(), function)(*values)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def why_not() -> str | None:
    """What keeps this machine from having the kernel sandbox, if anything."""
    if sys.platform != "linux":
        return "it is not running Linux"
    try:
        _call("syscall", CREATE_RULESET, 0, 0, 1)  # asks for Landlock's version
    except OSError:
        return "its kernel has no Landlock (Linux 5.13 or later, with Landlock switched on)"
    return None if system_call_filter() else "libseccomp (the package libseccomp2) is not usable"


def readable(roots: Iterable[Path], hidden: set[Path]) -> Iterator[tuple[Path, int]]:
    """Rules that open `roots` except for `hidden`. Landlock cannot take a subfolder away from an
    allowed folder, so a folder on the way to a hidden one is opened child by child."""
    for root in roots:
        path = root.resolve()
        if not os.access(path, os.R_OK) or path in hidden:
            continue
        if root.is_symlink() and hidden.intersection(path.parents):
            continue
        if any(secret.is_relative_to(path) for secret in hidden):
            if not root.is_symlink():
                yield path, READ_DIR
                yield from readable(path.iterdir(), hidden)
        else:
            yield path, READ_FILE | READ_DIR if path.is_dir() else READ_FILE


def restrict_files(rules: Iterable[tuple[Path, int]], scratch: Path) -> None:
    ruleset = _call("syscall", CREATE_RULESET, struct.pack("Q", EVERY_RIGHT), 8, 0)
    for path, rights in [*rules, (scratch, SCRATCH), (Path(os.devnull), READ_FILE | WRITE_FILE)]:
        try:
            target = os.open(path, os.O_PATH)
        except FileNotFoundError:
            continue
        _call("syscall", ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, target), 0)
        os.close(target)
    _call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


@functools.cache
def system_call_filter() -> Any:
    """A seccomp filter, ready to `load()`, or None where there can be none."""
    try:
        import pyseccomp as seccomp

        _call("prctl", 21, 0, 0, 0, 0)  # PR_GET_SECCOMP
    except (ImportError, RuntimeError, OSError):
        return None

    def masked(argument: int, mask: int, value: int) -> Any:
        return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)

    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.ENOSYS))
    for name in SYSTEM_CALLS.split():
        rules.add_rule(seccomp.ALLOW, name)
    rules.add_rule(seccomp.ALLOW, "clone", masked(0, CLONE_THREAD, CLONE_THREAD))
    rules.add_rule(seccomp.ALLOW, "prlimit64", seccomp.Arg(2, seccomp.EQ, 0))  # reading only
    rules.add_rule(seccomp.ALLOW, "fcntl", seccomp.Arg(1, seccomp.LE, 3))  # no locks or signals
    rules.add_rule(seccomp.ALLOW, "fcntl", seccomp.Arg(1, seccomp.EQ, 1030))  # F_DUPFD_CLOEXEC
    rules.add_rule(seccomp.ERRNO(errno.ENOTTY), "ioctl")
    # Opening to read, but with O_TRUNC, would empty a file that Landlock lets us only read.
    for mask, value in (os.O_TRUNC, 0), (os.O_ACCMODE, os.O_WRONLY), (os.O_ACCMODE, os.O_RDWR):
        rules.add_rule(seccomp.ALLOW, "openat", masked(2, mask, value))
    return rules


def become(user: str) -> None:
    """Drop from root to `user`, who gets the working folder."""
    import pwd

    account = pwd.getpwnam(user)
    os.chown(".", account.pw_uid, account.pw_gid)
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    _call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def check_permissions(needed: Iterable[Path], hidden: Iterable[Path]) -> None:
    """After `become`, only file permissions hide anything. They must not hide Python, though, or
    a student's `import` would fail and cost points."""
    for path in hidden:
        if any(os.access(path, right) for right in (os.R_OK, os.W_OK, os.X_OK)):
            raise PermissionError(f"Student code could open {path}. Run `chmod go=` on it.")
    for path in needed:
        if not os.access(path, os.R_OK):
            raise PermissionError(f"Student code cannot import from {path}. Let everyone read it.")


def die_with_parent() -> None:
    if sys.platform == "linux":
        _call("prctl", PR_SET_PDEATHSIG, 9, 0, 0, 0)
