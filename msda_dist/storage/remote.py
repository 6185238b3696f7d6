"""A folder behind a URL, reached through fsspec, with every call retried under a deadline."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from msda_dist.errors import InputError, Outage, first_line, is_full_disk
from msda_dist.storage import deadlines, urls
from msda_dist.storage.settings import StorageSettings

T = TypeVar("T")

_TIMEOUTS_WITHOUT_PROGRESS = 5
"""A client sees silence only once a request is sent, and reports progress only as a part ends."""
_S3, _GCS = ("s3", "s3a"), ("gs", "gcs")
_PART = {"chunksize": 8 * 2**20}
_UPLOAD_PARTS = dict.fromkeys(_S3, _PART | {"max_concurrency": 2}) | dict.fromkeys(_GCS, _PART)
_DOWNLOAD_PARTS = dict.fromkeys(_S3, _PART | {"max_concurrency": 4})


class TransferFailed(Outage):
    """A transfer that failed on every attempt."""


class Remote:
    """File names are relative to the URL. An absent file raises `FileNotFoundError` at once."""

    def __init__(self, url: str, settings: StorageSettings) -> None:
        self._url, self._settings = url, settings
        self._scheme, self._login, address, self._query = urls.split(url)
        self._scheme, self._address = self._scheme.lower(), address.rstrip("/")
        self._is_web = self._scheme in ("http", "https")
        try:
            self._filesystem()
        except (ImportError, ValueError) as error:
            raise InputError(
                f"Cannot open {self}: {first_line(error).rstrip('.')}. HTTP and S3 come with this "
                "package's `remote` extra, and GCS and Azure with `gcs` and `azure`; other stores "
                "need their fsspec package."
            ) from None

    def __str__(self) -> str:
        return f"{self._scheme}://{self._address}"

    def check_writable(self, what: str) -> None:
        if self._is_web:
            raise InputError(f"{what} cannot be a web address. Give a bucket, such as s3://name.")

    def read(self, name: str) -> bytes:
        return self._retry("read", name, lambda url: self._call("cat_file", url))

    def download(self, name: str, to: Path, check: Callable[[Path], None] = lambda _: None) -> None:
        """A download whose `check` raises is tried again, like one that was cut off."""

        def attempt(url: str) -> None:
            self._call("get_file", url, str(to), **_DOWNLOAD_PARTS.get(self._scheme, {}))
            check(to)

        self._retry("fetch", name, attempt)

    def write(self, name: str, content: bytes) -> None:
        self._retry("write", name, lambda url: self._call("pipe_file", url, content))

    def upload(self, name: str, file: Path) -> None:
        parts = _UPLOAD_PARTS.get(self._scheme, {})
        self._retry("write", name, lambda url: self._call("put_file", str(file), url, **parts))

    def remove(self, name: str) -> None:
        self._retry("remove", name, lambda url: self._call("rm_file", url))

    def names(self) -> list[str]:
        """List every file below the folder."""

        def find(url: str) -> list[str]:
            top = self._filesystem()._strip_protocol(url).rstrip("/") + "/"
            return [path.removeprefix(top) for path in self._call("find", top) if path != top]

        return self._retry("list", "", find)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        seconds = _TIMEOUTS_WITHOUT_PROGRESS * self._settings.timeout
        return deadlines.call(self._filesystem(), method, *arguments, seconds=seconds, **options)

    def _retry(self, verb: str, name: str, transfer: Callable[[str], T]) -> T:
        url = f"{self}/{name}"
        if self._is_web:
            url = f"{self}/{quote(name)}" + (f"?{self._query}" if self._query else "")
        attempts = self._settings.attempts
        retrying = Retrying(
            stop=stop_after_attempt(attempts),
            wait=wait_exponential(multiplier=0.5, max=30),
            retry=retry_if_exception(_is_retryable),
            reraise=True,
        )
        try:
            return retrying(transfer, url)
        except FileNotFoundError:
            raise FileNotFoundError(f"{self}/{name} does not exist") from None
        except Exception as error:  # The stores' clients share no type of error.
            if is_full_disk(error):
                raise
            raise TransferFailed(
                f"Could not {verb} {self}/{name} in {attempts} attempts: "
                f"{urls.scrub(first_line(error), self._url).rstrip('.')}. "
                "Check the address, the credentials and the stored file."
            ) from None

    def _filesystem(self) -> Any:
        """fsspec caches a filesystem for each process and thread, so this is safe after a fork."""
        kind = _filesystem_class(self._scheme)
        user, _, password = map(unquote, self._login.partition(":"))
        seconds = self._settings.timeout
        options: dict[str, Any] = {"use_listings_cache": False}
        if self._is_web:
            from aiohttp import ClientTimeout

            timeout = ClientTimeout(sock_connect=seconds, sock_read=seconds)
            options["client_kwargs"] = {"timeout": timeout, "trust_env": True}
            if self._login:
                token = base64.b64encode(f"{user}:{password}".encode()).decode()
                options["client_kwargs"]["headers"] = {"Authorization": f"Basic {token}"}
        elif self._scheme in _S3:
            limits = {"connect_timeout": seconds, "read_timeout": seconds}
            options["config_kwargs"] = limits | {"retries": {"total_max_attempts": 1}}
            options |= {"key": user, "secret": password} if self._login else {}
        elif self._scheme == "file":
            options["auto_mkdir"] = True
        elif self._login:
            raise ValueError("it takes credentials from the environment, not from the URL")
        else:
            options |= kind._get_kwargs_from_urls(str(self))  # Such as Azure's account.
        filesystem = kind(**options)
        if self._scheme in _S3:
            filesystem.retries = 1  # Or s3fs makes five attempts within each of ours.
        return filesystem


def _filesystem_class(scheme: str) -> Any:
    if scheme in _GCS:
        # The class that gcsfs registers talks gRPC, which crashes a forked loader worker.
        from gcsfs.core import GCSFileSystem

        return GCSFileSystem
    import fsspec

    return fsspec.get_filesystem_class(scheme)


def _is_retryable(error: BaseException) -> bool:
    return not (isinstance(error, FileNotFoundError | KeyboardInterrupt) or is_full_disk(error))
