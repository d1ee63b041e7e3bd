"""A comment's body as its readers saw it. Dumps hold Reddit's Markdown, with `&`, `<` and `>` escaped for HTML."""

import re
from collections.abc import Iterator
from functools import cache

import pyarrow
import pyarrow.compute
from markdown_it import MarkdownIt
from markdown_it.token import Token

_MAY_HAVE_MARKUP = r"[*_~`\\^|<>&]|\][(:]|(^|[\r\n])[\s\d.)]*[-+#=:]"
_WORD_START = r"\s[A-Za-z]"
# Reddit's own: >!a spoiler!<, ^(raised words) and ^raised. The marks in 2^10 and ^_^ are text.
_SPOILER = re.compile(r">!(.+?)!<")
_RAISED = re.compile(r"\^+\(([^()]*)\)|(?<!\S)\^+(?=[^\W_])")


@cache
def _parser() -> MarkdownIt:
    return MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


def _pieces(tokens: list[Token]) -> Iterator[str]:
    for token in tokens:
        if token.type == "inline":
            yield from _pieces(token.children or [])
        elif token.type == "text":
            yield _RAISED.sub(r"\1", token.content)
        elif token.type in ("code_inline", "code_block", "fence"):
            yield token.content
        elif token.type == "list_item_open" and token.info:  # "1984. A fine book" is a list, and needs its number.
            yield token.info + token.markup
        if token.block or token.type in ("softbreak", "hardbreak"):
            yield " "


def plain_text(body: str) -> str:
    # Undone once. Entities that remain are the author's own, which Markdown decodes except in code.
    typed = body.replace("&gt;", ">").replace("&lt;", "<").replace("&amp;", "&")
    return "".join(_pieces(_parser().parse(_SPOILER.sub(r"\1", typed))))


def plain_texts(bodies: pyarrow.ChunkedArray, max_words: int | None) -> pyarrow.Array:
    """Parsing is slow, so a body stays as it is if it has no markup, or has over `max_words` words in any case."""
    texts = bodies.combine_chunks()
    chosen = pyarrow.compute.match_substring_regex(texts, _MAY_HAVE_MARKUP)
    if max_words is not None:
        words = pyarrow.compute.count_substring_regex(texts.filter(chosen), _WORD_START)
        chosen = pyarrow.compute.replace_with_mask(chosen, chosen, pyarrow.compute.less_equal(words, max_words))
    parsed = pyarrow.array(map(plain_text, texts.filter(chosen).to_pylist()), texts.type)
    return pyarrow.compute.replace_with_mask(texts, chosen, parsed)
