"""Building on demand, and finding the packages that it takes."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from missing_tools import path_without


def test_a_fresh_copy_builds_once_for_two_runs_and_again_after_an_edit(tree, tmp_path):
    copy = tmp_path / "my air lock"
    shutil.copytree(tree.root, copy, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))

    def run(*command):
        return subprocess.run([copy / "airlock", "run", "--", *command], cwd="/", input="",
                              capture_output=True, text=True, timeout=600,
                              env={**os.environ, "BUILD": "build"})

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(run, ["hello", "hello"]))
    assert [result.stdout for result in results] == ["Hello from ring 3\n"] * 2
    assert [result.stderr for result in results] == ["", ""]

    (copy / "user/new.c").write_text("int main(void) { return 7; }\n")
    assert run("new").returncode == 7

    with open(copy / "kernel/entry/syscall.asm", "a") as source:
        source.write("not an instruction\n")
    result = run("hello")
    assert (result.returncode, result.stdout) == (125, "")
    assert "kernel/entry/syscall.asm" in result.stderr


def test_a_missing_tool_is_named_with_its_package(airlock, tmp_path):
    environment = path_without(tmp_path, "qemu-system-x86_64")
    doctor = airlock("doctor", env=environment)
    assert doctor.returncode == 1
    assert ["qemu-system-x86_64", "qemu-system-x86"] in \
        [line.split()[:2] for line in doctor.stdout.splitlines()]

    rows = json.loads(airlock("doctor", "--json", env=environment).stdout)
    present = {row["package"]: row["present"] for row in rows}
    assert present["nasm"] and not present["qemu-system-x86"]

    run = airlock("run", "--", "true", env=environment)
    assert run.returncode == 125 and "install --no-install-recommends qemu-system-x86" in run.stderr


def install_packages(tree, folder, user_id, has_apt=True):
    """Runs the installer where nasm is missing, with stand-ins for apt-get and id."""
    environment = path_without(folder, "nasm", "apt-get", "id")
    scripts = {"id": f"echo {user_id}"} | ({"apt-get": 'echo apt-get "$@"'} if has_apt else {})
    for name, line in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / name).chmod(0o755)
    return subprocess.run([tree.root / "tools/install-packages", "run", "build"], input="",
                          env=environment, capture_output=True, text=True)


def test_root_gets_only_what_is_missing_unasked(tree, tmp_path):
    result = install_packages(tree, tmp_path, user_id=0)
    assert result.returncode == 0
    assert result.stderr.endswith("install -y --no-install-recommends nasm\n")


def test_a_user_who_cannot_be_asked_gets_the_command(tree, tmp_path):
    result = install_packages(tree, tmp_path, user_id=1000)
    assert result.returncode == 1
    assert "as root: apt-get install --no-install-recommends nasm" in result.stderr


def test_another_system_gets_the_list(tree, tmp_path):
    result = install_packages(tree, tmp_path, user_id=0, has_apt=False)
    assert result.returncode == 1
    assert "packages: nasm" in result.stderr and "no apt-get" in result.stderr
