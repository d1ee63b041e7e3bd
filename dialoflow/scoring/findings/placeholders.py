"""Templates that were sent without their values."""

import re

from dialoflow.scoring.findings.said import Exchange
from dialoflow.scoring.findings.text import NOT_PROSE, clipped

_SLOT = r"[A-Za-z_][\w.\[\]'|:-]{1,50}"
_TEMPLATE_SYNTAX = re.compile(
    r"\{\{[^{}\n]{0,60}\}\}|\{%[^%\n]{1,80}%\}|<%=?[^%\n]{1,60}%>"
    rf"|(?<![\w^}}\\])[$#%@]?\{{(?:{_SLOT}|[A-Za-z]{{2,20}} [A-Za-z]{{2,20}})\}}"
    rf"|%\(\w{{1,40}}\)[sd]|(?<![\w%])%{_SLOT}%|<<{_SLOT}>>|\[\[{_SLOT}\]\](?!\()|\*\|\w{{1,40}}\|\*"
    r"|\[object \w{1,30}\]"
)
# These also stand in drafts, commands and sums, where the reader is meant to fill them in.
_BLANK = re.compile(
    r"(?<![\w\]])\[(?:[A-Z]{3}[A-Z_ ]{1,40}|[A-Za-z]{1,20}_\w{1,30}|(?i:insert|your) [\w ]{2,40}"
    r"|(?i:(?:\w{1,20} ){0,2}(?:name|date|time|number|id|amount|city|address|link|product|placeholder)))\](?![(\[])"
    r"|(?<!\w)<(?:[A-Z]{3}[A-Z_ ]{1,40}|[a-z]{1,20}[_-][\w-]{1,30}|(?:\w{1,20} ){0,2}(?:name|date|city|number))>"
    r"|(?<![\w%])%(?:\d\$)?[sd@](?!\w)|(?<![\w=] )(?<!\S)\{[01]?\}|(?<=[a-z] )\{[01]?\}|\b__[A-Z][A-Z_]{1,40}__"
    r"|(?<!\w)\$(?:[a-z]{1,20}_\w{1,30}|[a-z]{3,20}(?:[A-Z]\w{1,20})?|[A-Z]{1,20}_\w{1,30})\b"
)
_ABOUT_TEMPLATES = {"template", "templates", "placeholder", "placeholders", "variable", "variables", "syntax"}
_ABOUT_CODE = {"string", "strings", "function", "python", "javascript", "regex", "latex", "endpoint", "json", "sql"}
_ASKS_FOR_A_DRAFT = {"write", "draft", "compose", "rewrite", "example", "command", "script", "phrase", "word"}
_SHORT = 50  # Words.


def has_unfilled_template(exchange: Exchange) -> bool:
    reply, user_turns = exchange.reply, exchange.user_turns
    syntax = _TEMPLATE_SYNTAX.search(reply.prose)
    if not syntax and not (reply.length <= _SHORT and _BLANK.search(reply.prose)):
        return False
    asked = set().union(*(said.distinct for said in user_turns))
    if asked & _ABOUT_TEMPLATES or reply.distinct & (_ABOUT_TEMPLATES - {"placeholder"}) and reply.length > 8:
        return False
    if any(_TEMPLATE_SYNTAX.search(text := clipped(said.text)) or _BLANK.search(text) for said in user_turns[:3]):
        return False
    if reply.distinct & _ABOUT_CODE and (asked & _ABOUT_CODE or NOT_PROSE in reply.prose):
        return False
    return bool(syntax) or not asked & (_ASKS_FOR_A_DRAFT | _ABOUT_CODE)
