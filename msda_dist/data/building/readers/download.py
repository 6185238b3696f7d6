"""Fetching the files of a benchmark that have a direct address."""

import shutil
import urllib.error
import urllib.request
import zipfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from typing import Any

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from msda_dist.data.building.readers.descriptions import Benchmark
from msda_dist.errors import InputError, first_line, unknown
from msda_dist.storage import urls

_ATTEMPTS, _TIMEOUT_SECONDS = 4, 30
_NETWORK_FAULTS = urllib.error.URLError, HTTPException, ConnectionError, TimeoutError

Watch = Callable[[Any, int, str], AbstractContextManager[Any]]
"""Wraps a stream of so many bytes, to show progress under a title."""


class WrongContent(Exception):
    pass


def addresses(benchmark: Benchmark, domains: Sequence[str], mirror: str | None) -> dict[str, str]:
    """By the name to save each under. A mirror has the same paths below it as the original."""
    if mirror and (not mirror.startswith(("http://", "https://")) or urls.public(mirror) != mirror):
        raise InputError("--mirror takes an http:// or https:// address with no login or query.")
    for word in domains:
        if not benchmark.domain_called(word):
            raise InputError("--domains: " + unknown("domain", word, benchmark.domains))
    wanted = set(map(benchmark.domain_called, domains)) or benchmark.domains.keys()
    return {
        name: f"{(mirror or benchmark.address).rstrip('/')}/{path}"
        for domain, described in benchmark.domains.items()
        for name, path in described.downloads.items()
        if domain in wanted
    }


def fetch(url: str, to: Path, watch: Watch = lambda stream, *_: nullcontext(stream)) -> str | None:
    """Continues from `to.partial`. Returns what went wrong, if the address stays dead."""
    partial = to.with_name(to.name + ".partial")
    to.parent.mkdir(parents=True, exist_ok=True)
    retrying = Retrying(
        stop=stop_after_attempt(_ATTEMPTS),
        wait=wait_exponential(multiplier=0.25),
        retry=retry_if_exception(_may_pass),
        reraise=True,
    )
    try:
        while not retrying(_continue, url, partial, watch):
            pass
        _check(partial, to.suffix)
    except (*_NETWORK_FAULTS, WrongContent) as error:
        return first_line(error)
    partial.replace(to)
    return None


def _continue(url: str, partial: Path, watch: Watch) -> bool:
    """Whether the file is whole. A transfer that was cut but got further costs no attempt."""
    have = _size(partial)
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE or not have:
            raise
        if error.headers.get("Content-Range") == f"bytes */{have}":
            return True
        partial.unlink()
        return False
    resumed = response.status == HTTPStatus.PARTIAL_CONTENT
    with (
        response,
        partial.open("ab" if resumed else "wb") as file,
        watch(response, response.length or 0, partial.stem) as stream,
    ):
        shutil.copyfileobj(stream, file)
    if response.length and _size(partial) <= have:
        raise IncompleteRead(b"", response.length)
    return not response.length


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code >= HTTPStatus.TOO_MANY_REQUESTS
    return isinstance(error, _NETWORK_FAULTS)


def _check(path: Path, suffix: str) -> None:
    """A dead address often answers with a web page."""
    with path.open("rb") as file:
        is_page = file.read(256).lstrip().startswith(b"<")
    if is_page or (suffix == ".zip" and not zipfile.is_zipfile(path)):
        path.unlink()
        raise WrongContent(f"it sent {'a web page' if is_page else 'a damaged zip'}")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
