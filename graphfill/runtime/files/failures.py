"""Failures of storage: transient ones are retried, and the rest become plain messages."""

from __future__ import annotations

import errno
import logging
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphfill.errors import GraphfillError, InputError

log = logging.getLogger("graphfill")
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
DENIED = re.compile("Credential|Authenticat|Authoriz|Forbidden|Unauthorized")
FULL = re.compile("StorageFull|QuotaExceeded")
# S3 also answers 400 to a slow or torn upload, so that status alone does not tell.
MALFORMED = re.compile("Invalid(?!Part|Digest)|Bad Request|Malformed|OutOfRange|TooLong")
REFUSING_STATUSES = (301, 405, 411, 413, 414, 501)


@contextmanager
def naming_full_disk(path: str) -> Iterator[None]:
    """The system's error for a failed write does not say which file it was."""
    try:
        yield
    except GraphfillError:
        raise
    except Exception as error:  # some writers wrap it in an error of their own
        for cause in _chain(error):
            if isinstance(cause, OSError) and cause.errno in NO_ROOM:
                raise _no_room(path, cause.strerror) from None
        raise


def retry[Result](action: Callable[[], Result], url: str, seconds: float) -> Result:
    """Do something on a server, and try again with back-off while the failure is transient."""
    deadline, pause = None, 0.1
    while True:
        try:
            return action()
        except (FileNotFoundError, GraphfillError):
            raise
        except Exception as error:  # each store's client has its own kinds
            cause = f"{type(error).__name__}: {error}"
            if permanent := _permanent(error, url, cause):
                raise permanent from None
            if _is_bug(error):
                raise
            if deadline is None:
                log.warning(f"{url} failed ({cause}). Trying again.")
                deadline = time.monotonic() + seconds
            if time.monotonic() > deadline:
                raise GraphfillError(f"{url} failed for {seconds} s. {cause}") from None
        time.sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, 5)


def _permanent(error: Exception, url: str, cause: str) -> Exception | None:
    """What to raise if the server would give the same answer again."""
    chain = list(_chain(error))
    status = next(filter(None, map(_http_status, chain)), None)
    text = " ".join(f"{type(link).__name__}: {link}" for link in chain)
    if status == 507 or (status == 400 and FULL.search(text)):
        return _no_room(url, cause)
    if status and status >= 500 and status not in REFUSING_STATUSES:
        return None
    if status in (401, 403) or isinstance(error, PermissionError) or DENIED.search(cause):
        return InputError(
            f"Access to {url} is denied ({cause}). "
            "Check the credentials in the environment, on every machine."
        )
    if status == 404:
        return FileNotFoundError(errno.ENOENT, "No such bucket or file", url)
    # botocore checks names before it sends them, and gcsfs turns a 400 into a ValueError.
    unsent = "ParamValidationError" in text or "ValueError: Bad Request" in text
    if unsent or status in REFUSING_STATUSES or (status == 400 and MALFORMED.search(text)):
        return InputError(f"Cannot use {url} ({cause}). Check the names of the bucket and path.")
    return None


def _is_bug(error: Exception) -> bool:
    """A network fails with an OSError, or with an error of a client library's own."""
    if isinstance(error, OSError | EOFError):
        return False
    return type(error).__module__.partition(".")[0] in ("builtins", "numpy", "pyarrow")


def _http_status(error: BaseException) -> int | None:
    if isinstance(response := getattr(error, "response", None), dict):  # botocore
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    for name in ("status_code", "status", "code"):  # Azure, aiohttp, gcsfs
        if isinstance(status := getattr(error, name, None), int):
            return status
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and those that it wraps."""
    while error:
        yield error
        wrapped = next((item for item in error.args if isinstance(item, BaseException)), None)
        error = error.__cause__ or wrapped


def _no_room(path: str, reason: str | None) -> GraphfillError:
    return GraphfillError(f"Cannot write {path}: {reason}. Free some space, or write elsewhere.")
