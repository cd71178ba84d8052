"""Which of a run's files graphfill wrote. A name alone proves nothing: other tools use the same."""

from __future__ import annotations

import re
import zlib

from graphfill.runtime.files.location import Location
from graphfill.store.manifest import is_sealed
from graphfill.training.record import FILE_NAME, HISTORY, METRICS, WEIGHTS

REPORT = "report.html"
METRICS_FIELDS = {"validation", "test", "columns", "best_step", "resumed_from_step", "final_loss"}
HISTORY_FIELDS = {"step", "loss", "validation"}
COLUMN_STATISTIC = re.compile(rb'"column\d+\.(scale|shift|frequencies)":\{"dtype"')


def written_run_files(folder: Location) -> list[Location]:
    """Damaged ones count too, as long as they can still be recognised."""
    record, metrics = folder / FILE_NAME, folder / METRICS
    written = [record] if is_sealed(record, "config") else []
    if isinstance(fields := metrics.peek_json(), dict) and fields.keys() >= METRICS_FIELDS:
        written.append(metrics)
    if not written:  # the other two say too little about themselves to be recognised by themselves
        return []
    history = (folder / HISTORY).peek_json()
    if isinstance(history, list) and all(
        isinstance(entry, dict) and entry.keys() == HISTORY_FIELDS for entry in history
    ):
        written.append(folder / HISTORY)
    if _are_weights(folder / WEIGHTS, record):
        written.append(folder / WEIGHTS)
    return written


def is_report(file: Location) -> bool:
    head = file.head()
    return head.startswith(b"<!doctype html>") and b"<title>graphfill report</title>" in head


def _are_weights(file: Location, record: Location) -> bool:
    if not (head := file.head(1 << 20)):
        return False
    if COLUMN_STATISTIC.search(head):
        return True
    fields = record.peek_json()
    checksum = fields.get("weights_checksum") if isinstance(fields, dict) else None
    return checksum == zlib.crc32(file.read_bytes())
