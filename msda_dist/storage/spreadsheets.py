"""Escaping names in a CSV file, so that they stay text when a spreadsheet opens it."""

import re

# This matches a formula, a name that starts with our own escape, and text that would come back as
# another number, a date or a truth value.
_CHANGED = re.compile(
    r"\s*[=+\-@＝＋－＠]|['\t\r\n]|(?!(0|[1-9]\d{0,10})$)[$(]?[\d.,][\d\s.,:/%)eE+-]*$|(?i:true|false)$"
)


def as_text(name: str) -> str:
    return f"'{name}" if _CHANGED.match(name) else name


def unescaped(cell: str) -> str:
    """Undo the mark with which `as_text` keeps a name as text."""
    return cell[1:] if cell[:1] == "'" and as_text(cell[1:]) == cell else cell
