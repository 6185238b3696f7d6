"""Keeping the credentials in a URL out of everything that we print or store."""

import re
from urllib.parse import unquote

# A secret key may hold a slash, so whatever lies between `name:` and the last `@` is a password.
# Digits and then a slash are a port. Azure's `container@account` is part of the address.
_URL = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]*)://"
    r"(?:(?P<login>[^/?#:]*:(?!\d+/)[^?]*|(?<!(?i:abfs)://)(?<!(?i:abfss)://)(?<!(?i:az)://)"
    r"[^/?#]*)@)?"
    r"(?P<address>[^?]*)(?:\?(?P<query>.*))?",
    re.DOTALL,
)


def is_url(location: str) -> bool:
    return _URL.fullmatch(location) is not None


def split(url: str) -> tuple[str, str, str, str]:
    """Return the scheme, `user:password`, host with path, and query. Absent ones are empty."""
    match = _URL.fullmatch(url)
    assert match, "not a URL"
    return match["scheme"], match["login"] or "", match["address"], match["query"] or ""


def public(location: str) -> str:
    """Drop a URL's login, and its query, which may hold a token. A path stays as it is."""
    if not is_url(location):
        return location
    scheme, _, address, _ = split(location)
    return f"{scheme}://{address}"


def parent_and_name(url: str) -> tuple[str, str]:
    """The URL of a file's folder, with the same credentials, and the file's name."""
    scheme, login, address, query = split(url)
    parent, _, name = address.rpartition("/")
    before = f"{login}@" if login else ""
    after = f"?{query}" if query else ""
    return f"{scheme}://{before}{parent}{after}", name


def scrub(text: str, location: str) -> str:
    """Remove the credentials of `location` from a library's message."""
    if not is_url(location):
        return text
    _, login, _, query = split(location)
    text = re.sub(r"(?<=://)[^\s'\"]*@|\?[^\s'\"]+", "", text)
    values = [pair.partition("=")[2] for pair in query.split("&")]
    for secret in sorted({*login.split(":", 1), *values}, key=len, reverse=True):
        if len(secret) > 3:
            text = text.replace(secret, "***").replace(unquote(secret), "***")
    return text
