"""A study in a bucket. It is worked on in a local folder, and sent as it grows."""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath

from msda_dist.errors import Failure, InputError
from msda_dist.runs.folder import RESULT, is_light
from msda_dist.runs.sync import OWNER, Bucket
from msda_dist.storage.copies import download_all, file_states, is_copied
from msda_dist.storage.files import LOCK, write_bytes
from msda_dist.storage.remote import TransferFailed
from msda_dist.studies.folder import DEFAULTS, STUDY, TRIALS

_SECONDS_BETWEEN_PUSHES = 30
_OUR_TOKEN = ".owner"


class StudyBucket(Bucket):
    option = "--out"

    def pull(self) -> None:
        """Fetch the study, unless this folder was the last to work on it.

        A finished trial's weights stay in the bucket, because choosing does not need them.
        """
        names = {name for name in self.remote.names() if is_copied(name)}
        if names and not names & {OWNER, STUDY}:
            raise InputError(f"{self.remote} holds files but no study. Give --out a new folder.")
        if not names & {STUDY, DEFAULTS} or (OWNER in names and self._was_last()):
            return
        for path in self._folder.path.iterdir():
            if path.name != LOCK:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        wanted = [name for name in names - {OWNER} if _is_needed(name, names)]
        download_all(self.remote, wanted, self._folder.path)
        self._sent = file_states(self._folder.path)

    def push(self) -> None:
        self._check_owner()
        local = self.upload()
        for name in self._sent.keys() - local:
            with suppress(FileNotFoundError):
                self.remote.remove(name)
            del self._sent[name]

    @contextmanager
    def following(self, say: Callable[[str], None], stop: Callable[[], None]) -> Iterator[None]:
        """Push while the block runs, and at its end. If another job takes over, call `stop`."""
        self.take_over()
        write_bytes(self._folder / _OUR_TOKEN, self._token)
        done = threading.Event()

        def follow() -> None:
            while not done.wait(_SECONDS_BETWEEN_PUSHES):
                try:
                    self.push()
                except FileNotFoundError:  # A trial has replaced a checkpoint meanwhile.
                    continue
                except TransferFailed as failure:
                    say(f"Warning: {failure} The study is safe on this machine's disk.")
                except Failure:
                    stop()
                    return

        (thread := threading.Thread(target=follow, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self.push()

    def _was_last(self) -> bool:
        token = self._folder / _OUR_TOKEN
        return token.exists() and token.read_bytes() == self.remote.read(OWNER)


def _is_needed(name: str, names: set[str]) -> bool:
    top, *rest = PurePosixPath(name).parts
    return top != TRIALS or is_light(name) or f"{top}/{rest[0]}/{RESULT}" not in names
