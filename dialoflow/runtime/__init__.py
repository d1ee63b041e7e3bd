"""Devices, precision, processes and safe output. Nothing here knows of dialogues."""

import logging

from dialoflow.runtime.tables import printable


def _as_text(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


logging.getLogger("dialoflow").addFilter(_as_text)  # Warnings quote users' files.
