"""Putting a staged file or folder in its place."""

from __future__ import annotations

import ctypes
import os
import stat
import time
from contextlib import suppress
from pathlib import Path

from fsspec import AbstractFileSystem

from graphfill.errors import GraphfillError
from graphfill.runtime.files.location import RETRY_SECONDS, Location

AT_FDCWD, RENAME_EXCHANGE = -100, 2  # Linux's; macOS's RENAME_SWAP is 2 as well


def put(staged: Location, target: Location) -> None:
    """Replace one file at once. A bucket cannot rename, so there the staged file is copied."""
    fs = target.fs
    target.parent.make_folder()
    target.remove_if_empty()  # a folder of that name
    if target.is_local:
        with target.writing():
            os.replace(staged.path, target.path)
    elif not fs.async_impl and type(fs).mv is not AbstractFileSystem.mv:  # a true rename, as SFTP's
        target.retrying(lambda: fs.mv(staged.path, target.path))
    else:
        target.retrying(lambda: fs.cp_file(staged.path, target.path))
        _await_copy(staged, target)


def exchange(staged: Location, target: Location) -> bool:
    """Swap two files or folders at once. False where the system cannot, as in a bucket or NFS."""
    if not target.is_local:
        return False
    if not target.exists():
        put(staged, target)
        return True
    libc, new, old = ctypes.CDLL(None), os.fsencode(staged.path), os.fsencode(target.path)
    if hasattr(libc, "renameat2"):
        return libc.renameat2(AT_FDCWD, new, AT_FDCWD, old, RENAME_EXCHANGE) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(new, old, RENAME_EXCHANGE) == 0


def inherit_access(new: Location, old: Location) -> None:
    """Give a file, or a folder of files, the owner and mode of the one that it replaces."""
    if not (old.is_local and old.exists()):
        return
    status = Path(old.path).stat()
    mode = stat.S_IMODE(status.st_mode)
    if new.is_folder():
        earlier = {file.name: file for file in old.children()}
        for file in new.children():
            inherit_access(file, earlier.get(file.name, [old, *earlier.values()][-1]))
        if not old.is_folder():
            mode |= (mode & 0o444) >> 2  # who could read the file may enter the folder
        mode |= stat.S_IRWXU
    elif old.is_folder():
        mode &= 0o666
        for file in old.children():
            mode &= Path(file.path).stat().st_mode
    for owner in (status.st_uid, -1):  # only root may give a file away
        with suppress(OSError):
            os.chown(new.path, owner, status.st_gid)
            break
    with suppress(OSError):  # not every file system has modes
        os.chmod(new.path, mode)


def _await_copy(source: Location, copy: Location) -> None:
    """adlfs starts a copy and returns. The blob is empty until Azure has finished it."""
    size, deadline = (source.details() or {}).get("size"), time.monotonic() + RETRY_SECONDS
    while size and (copy.details() or {}).get("size") == 0:
        if time.monotonic() > deadline:
            raise GraphfillError(f"{copy} is still being copied. Repeat the command to finish it.")
        time.sleep(0.5)
