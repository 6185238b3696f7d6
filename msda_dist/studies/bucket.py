"""A study in a bucket: it runs in a local folder, which is uploaded as it grows."""

import math
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

from msda_dist.errors import Failure, InputError
from msda_dist.runs import checkpoints
from msda_dist.runs.folder import CHECKPOINTS, RESULT, is_read_by_reports
from msda_dist.runs.sync import OWNER, Bucket
from msda_dist.storage import ownership
from msda_dist.storage.copies import download_all, file_states, is_copied
from msda_dist.storage.files import write_bytes
from msda_dist.storage.links import refuse_links_out
from msda_dist.storage.remote import TransferFailed
from msda_dist.studies.folder import DEFAULTS, STUDY, TRIALS, StudyFolder, parse_study

_SECONDS_BETWEEN_PUSHES = 30
_TOKEN_FILE = ".owner"
_FINISHED = math.inf


class StudyBucket(Bucket):
    option = "--out"

    def pull(self) -> None:
        """Fetch what the bucket has beyond this folder. Nothing in the folder is deleted.

        Of each trial, the copy that is further on counts. A finished trial's weights stay in the
        bucket, because choosing does not need them.
        """
        names = {name for name in self.remote.names() if is_copied(name)}
        if names and not names & {OWNER, STUDY}:
            raise InputError(f"{self.remote} holds files but no study. Give --out a new folder.")
        refuse_links_out(self._folder.path)
        if not names & {STUDY, DEFAULTS} or (OWNER in names and self._was_last_owner()):
            return
        self._check_is_same_study(names)
        names.discard(OWNER)
        in_bucket, on_disk = _progress(names), _progress(file_states(self._folder.path))

        def is_wanted(name: str) -> bool:
            if not (trial := _trial_of(name)):
                return self._may_replace(name)
            is_needed = is_read_by_reports(name) or in_bucket[trial] < _FINISHED
            return is_needed and in_bucket[trial] > on_disk.get(trial, -1)

        wanted = set(filter(is_wanted, names))
        # A fetch that is cut off must not leave a trial that seems further on than it is.
        last = {name for name in wanted if not _trial_of(name) or _step_shown_by(name)}
        download_all(self.remote, wanted - last, self._folder.path)
        for name in sorted(last):
            self._fetch(name, self._folder / name)

        def is_sent(name: str) -> bool:
            if not (trial := _trial_of(name)):
                return name in names
            return in_bucket.get(trial, -1) >= on_disk.get(trial, -1)

        self._sent = {n: state for n, state in file_states(self._folder.path).items() if is_sent(n)}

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
        write_bytes(self._folder / _TOKEN_FILE, self._token)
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

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self.push()

    def _was_last_owner(self) -> bool:
        token = self._folder / _TOKEN_FILE
        return token.exists() and token.read_bytes() == self.remote.read(OWNER)

    def _check_is_same_study(self, names: Collection[str]) -> None:
        if STUDY not in names or not (local := StudyFolder(self._folder.path).read()):
            return
        if local.id != parse_study(self.remote.read(STUDY), f"{self.remote}/{STUDY}").id:
            raise InputError(
                f"{self._folder.path} is the working folder of {self.remote}, but holds another "
                "study. Move it away."
            )

    def _may_replace(self, name: str) -> bool:
        """Whether a file beside the trials is absent, or is ours and unchanged."""
        path = self._folder / name
        is_record = name in (STUDY, DEFAULTS) or ownership.RECORDS in name.split("/")
        return is_record or not path.exists() or ownership.is_ours(path)


def _trial_of(name: str) -> str | None:
    top, *rest = name.split("/")
    return rest[0] if top == TRIALS and rest[1:] else None


def _step_shown_by(name: str) -> float:
    """The step that a trial has reached if it has this file, or 0 if the file shows none."""
    *folders, file = name.split("/")[2:]
    if folders[:1] == [CHECKPOINTS] and file == checkpoints.MARKER:
        return max(checkpoints.steps_among(folders[1:]), default=0)
    return _FINISHED if file == RESULT and not folders else 0


def _progress(names: Iterable[str]) -> dict[str, float]:
    """The step that each trial has saved, from the names of a study's files."""
    steps: dict[str, float] = {}
    for name in names:
        if trial := _trial_of(name):
            steps[trial] = max(steps.get(trial, 0), _step_shown_by(name))
    return steps
