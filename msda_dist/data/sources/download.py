"""Fetching the files of a benchmark that have a direct address."""

import shutil
import urllib.error
import urllib.request
import zipfile
from collections.abc import Sequence
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from pathlib import Path

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from msda_dist.data.sources.descriptions import Benchmark
from msda_dist.errors import InputError, first_line, unknown
from msda_dist.progress import watch
from msda_dist.storage import urls
from msda_dist.storage.links import path_inside

_ATTEMPTS, _TIMEOUT_SECONDS = 4, 30
_NETWORK_FAULTS = urllib.error.URLError, HTTPException, ConnectionError, TimeoutError


def addresses(benchmark: Benchmark, domains: Sequence[str], mirror: str | None) -> dict[str, str]:
    """Map each file's name to its URL. A mirror has the same paths below it as the original."""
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


def fetch(url: str, to: Path) -> str | None:
    """Download `url`, continuing from `to.partial`. Return what went wrong, or None on success."""
    partial = path_inside(to.parent, to.name + ".partial")
    to.parent.mkdir(parents=True, exist_ok=True)
    retrying = Retrying(
        stop=stop_after_attempt(_ATTEMPTS),
        wait=wait_exponential(multiplier=0.25),
        retry=retry_if_exception(_is_transient),
        reraise=True,
    )
    try:
        while not retrying(_resume, url, partial):
            pass
    except _NETWORK_FAULTS as error:
        return first_line(error)
    with partial.open("rb") as file:  # A dead address often answers with a web page.
        is_page = file.read(256).lstrip().startswith(b"<")
    if is_page or (to.suffix == ".zip" and not zipfile.is_zipfile(partial)):
        partial.unlink()
        return f"it sent {'a web page' if is_page else 'a damaged zip'}"
    partial.replace(to)
    return None


def _resume(url: str, partial: Path) -> bool:
    """Return whether the file is now whole. A cut transfer that got further costs no attempt."""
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


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code >= HTTPStatus.TOO_MANY_REQUESTS
    return isinstance(error, _NETWORK_FAULTS)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
