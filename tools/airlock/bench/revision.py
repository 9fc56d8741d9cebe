"""Builds the kernel of another git revision, and leaves the working tree alone."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Iterator

from ..errors import UsageError
from ..tree import Tree

KERNEL_SOURCES = ("boot", "kernel", "linker.ld")
# The rest of an ISO comes from this tree, so that the kernel is all that differs.
OTHER_SOURCES = ("Makefile", "iso", "labs", "tests", "tools", "user")


def git(*arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["git", "-C", Tree().root, *arguments], capture_output=True)


def resolve(name: str) -> str:
    """The commit that `name` stands for."""
    if not (Tree().root / ".git").exists() or not shutil.which("git"):
        raise UsageError("--against needs git, and a git checkout of Airlock")
    found = git("rev-parse", "--verify", "--short", "--end-of-options", f"{name}^{{commit}}")
    if found.returncode != 0:
        raise UsageError(f"--against: git knows no commit '{name}'; see git log --oneline")
    commit = found.stdout.decode().strip()
    if any(git("cat-file", "-e", f"{commit}:{path}").returncode for path in KERNEL_SOURCES):
        raise UsageError(f"--against: commit {commit} has no kernel; choose a later one")
    return commit


@contextlib.contextmanager
def built(commit: str) -> Iterator[Tree]:
    ours = Tree()
    with tempfile.TemporaryDirectory(prefix="airlock-") as folder:
        theirs = Tree(Path(folder), "build")
        subprocess.run(["tar", "-x", "-C", folder], check=True,
                       input=git("archive", commit, *KERNEL_SOURCES).stdout)
        for name in OTHER_SOURCES:
            (theirs.root / name).symlink_to(ours.root / name)
        shutil.copytree(ours.build_dir / "user", theirs.build_dir / "user")  # saves compiling them
        theirs.build()
        yield theirs
