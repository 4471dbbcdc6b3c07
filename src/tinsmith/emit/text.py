"""Keeps users' text as text in C."""

import re


def c_string(text: str) -> str:
    """A string literal of the UTF-8 bytes. Octal escapes cannot run on, and `?` could start a trigraph."""
    plain = set(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode(errors="replace")) + '"'


def c_comment(text: str) -> str:
    """Text that can stand between /* and */ on one line."""
    return re.sub(r"[^ -~]|[*?\\]", "_", text)


def c_identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
