"""Tell what DialoFlow's commands wrote from dialogues, so that an output among the inputs is not read back."""

import os
import re

_HEAD_BYTES = 512
_BEGINNINGS = re.compile(
    rb"""
      \{"digest":\ "[0-9a-f]{12}",\ "id":      # score, generate
    | (\xef\xbb\xbf)?"case","history","reply\ A"   # sheet
    | \{\s*"format":\ "dialoflow-              # its key
    | .{8}\{"__metadata__":\{[^}]*"format":"dialoflow-calibration
    | <!--\ dialoflow                          # a Markdown summary
    | (?i:<!doctype\ html>)(?=.*(?i:dialoflow))  # a report
    | \x89PNG | %PDF | \xff\xd8\xff | <\?xml[^>]*>\s*<!DOCTYPE\ svg   # plots
    """,
    re.VERBOSE | re.DOTALL,
)
_STANDARD_STREAMS = (1, 2)


def is_own_output(path: str | os.PathLike[str]) -> bool:
    """Whether this file begins as one of the commands' outputs does, or a shell has just made it for this one's."""
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            if head := file.read(_HEAD_BYTES):
                return _BEGINNINGS.match(head) is not None
            return any(os.path.sameopenfile(file.fileno(), stream) for stream in _STANDARD_STREAMS)
    except OSError:  # Whoever reads it will say why it cannot be read.
        return False
