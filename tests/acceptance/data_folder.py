"""Looks into the files of a data folder, and packs and unpacks archives of one."""

import contextlib
import tarfile
import tempfile

from server import Server

BLOCK = 4096


def batches(journal):
    """The offsets of the blocks that start with a batch's header."""
    data = journal.read_bytes()
    return [
        at
        for at in range(0, len(data), BLOCK)
        if data[at : at + 4] + data[at + 8 : at + 9] == b"\0\0\0\x19\1"
    ]


def wait_for_empty_batch(server):
    def has_come():
        journal = server.files("journal-*")[-1]
        header = batches(journal)[-1]
        return journal.read_bytes()[header + 25 : header + 33] == bytes(8)

    server.wait_until(has_come, "an empty batch at the end of the journal")


def restart_from_checkpoint(server):
    """After it, all that was stored is in the checkpoint and segments, and none in the journal."""
    server.stop()
    before = server.files("journal-*")
    server.start()
    server.wait_until(lambda: not any(path.exists() for path in before), "a checkpoint")


def record_types(data, at=0, end=None):
    """Of a run of records, which zeroes may pad to the end of a block."""
    types = set()
    while at < (end or len(data)):
        if size := int.from_bytes(data[at : at + 4]):
            types.add(data[at + 8])
        at += 8 + size if size else BLOCK - at % BLOCK
    return types


def opened(server, archive_path):
    with tarfile.open(archive_path) as archive:
        archive.extractall(server.data_dir)
    return server


def anonymous(entry):
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = ""
    return entry


def make_archive(archive_path, fill_folder, config, files):
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.closing(Server(folder, config, files)) as maker:
            fill_folder(maker)
        with tarfile.open(archive_path, "x:xz") as made:
            for path in maker.files():
                if path.name != "reserve":
                    made.add(path, path.name, filter=anonymous)
