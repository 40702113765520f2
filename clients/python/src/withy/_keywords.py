"""What kind of statement some SQL is, read from its keywords. The client does not parse SQL."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal

_TOKEN = re.compile(
    r"""
    /\* | --[^\n]*
    | [eE]'(?:[^'\\]|\\.|'')*'? | '[^']*'? | "[^"]*"? | `[^`]*`?
    | (?P<quote>\$\w*\$).*?(?:(?P=quote)|\Z)
    | (?P<word>\w[\w$]*)
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_ROW_WRITES = frozenset({"INSERT", "UPDATE", "DELETE"})


def kind_of(sql: str) -> Literal["read", "write", "end", "control"]:
    """`end` commits or rolls back a transaction. `control` is any other statement about one."""
    words = _words(sql)
    first = next(words, "")
    if first in _ROW_WRITES or first in ("CREATE", "ALTER", "DROP", "TRUNCATE"):
        return "write"
    if first == "WITH" and not _ROW_WRITES.isdisjoint(words):
        return "write"
    if first in ("COMMIT", "END") or (first in ("ROLLBACK", "ABORT") and "TO" not in words):
        return "end"
    if first in ("BEGIN", "START", "SAVEPOINT", "RELEASE", "ROLLBACK") or (first == "SET" and "TRANSACTION" in words):
        return "control"
    return "read"


def _words(sql: str) -> Iterator[str]:
    """Those outside quotes and comments, in upper case."""
    at = 0
    while token := _TOKEN.search(sql, at):
        at = _comment_end(sql, token.start()) if token[0] == "/*" else token.end()
        if token["word"]:
            yield token["word"].upper()


def _comment_end(sql: str, start: int) -> int:
    """Block comments nest."""
    depth = 0
    for mark in _COMMENT_MARK.finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(sql)
