"""The report: one HTML file with its styles, scripts and data inside it, which can fetch and send nothing."""

import base64
import hashlib
import html
import re
from graphlib import TopologicalSorter
from importlib.resources import files
from string import Template

from dialoflow.reports.answer import Answer
from dialoflow.reports.conversations import script_json
from dialoflow.reports.figures import figures_of
from dialoflow.runtime.files import write_whole

_WEB = files(__package__) / "web"
_STYLES = ("theme.css", "overview.css", "chat.css", "conversations.css")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w.]+)";\n', re.MULTILINE)


def _source(name: str) -> str:
    return (_WEB / name).read_text(encoding="utf-8")


def _script() -> str:
    """The modules as one, each after those that it imports. So their top-level names must all differ."""
    modules = {name: _source(name) for name in sorted(file.name for file in _WEB.iterdir()) if name.endswith(".js")}
    order = TopologicalSorter({name: _IMPORT.findall(text) for name, text in modules.items()}).static_order()
    return "\n".join(re.sub(r"(?m)^export ", "", _IMPORT.sub("", modules[name])) for name in order)


def _policy(style: str, script: str) -> str:
    style_hash, script_hash = (base64.b64encode(hashlib.sha256(t.encode()).digest()).decode() for t in (style, script))
    return (
        f"default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )


def write_page(answer: Answer, path: str) -> None:
    style, script, figures = "\n".join(map(_source, _STYLES)), _script(), figures_of(answer)
    page = Template(_source("page.html")).substitute(
        policy=_policy(style, script),
        style=style,
        script=script,
        headline=html.escape(figures["headline"]),
        figures=script_json(figures),
        transcripts="\n".join(conversation.transcript for conversation in answer.conversations),
    )
    write_whole(path, page.encode(errors="backslashreplace"))  # Half a surrogate pair becomes its JSON escape.
