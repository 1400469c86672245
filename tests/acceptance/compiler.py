"""Builds the C that tests run: plugins, and the benchmark's load generator."""

import functools
import subprocess
import tempfile
from pathlib import Path

from server import ROOT


@functools.cache
def plugin_of(source, *flags, include=ROOT / "include"):
    """The bytes of the shared object."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "plugin.so")
        command = ["cc", "-shared", "-fPIC", "-I", include, *flags, "-xc", "-", "-o", output]
        subprocess.run(command, input=source, text=True, check=True)
        return output.read_bytes()


def load_generator(folder, *flags):
    """The program exits with 0 only if each message came once, in order, to its queue."""
    program, sources = folder / "load", sorted((ROOT / "tests/bench").glob("*.c"))
    subprocess.run(["cc", *flags, "-D_GNU_SOURCE", *sources, "-lgnutls", "-o", program], check=True)
    return program
