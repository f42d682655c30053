"""A cache's files at a URL, through fsspec. An outage of the store is waited out."""

import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from fsspec import url_to_fs

from cache_tools.errors import UserError
from cache_tools.storage.folder import Folder
from cache_tools.storage.outages import OUTAGE_SECONDS, cause_of, retry_in_outage
from cache_tools.storage.spool import Spool
from cache_tools.storage.urls import has_secret

_READ_EACH_EPOCH = re.compile(r"/(top_|tail_|gold_|target_ids)")  # the sentences are read only at the start


class _LocalCopy:
    """The first files that fit. Each epoch reads every file once, in a new order, so evicting would gain nothing."""

    def __init__(self, room: int) -> None:
        self._room, self._spool, self._lock = room, Spool(), threading.Lock()
        self._places: dict[str, int] = {}

    def get(self, name: str) -> bytes | None:
        return self._spool[self._places[name]] if name in self._places else None

    def offer(self, name: str, data: bytes) -> None:
        with self._lock:
            if 0 < len(data) <= self._room and name not in self._places and _READ_EACH_EPOCH.search(name):
                self._spool.append(data)
                self._places[name], self._room = len(self._spool) - 1, self._room - len(data)


class RemoteFolder(Folder):
    is_remote = True
    at_once = 32

    def __init__(self, url: str, copy_bytes: int) -> None:
        if has_secret(url):
            raise UserError(
                "A cache's URL has a password or a query, which would reach logs and run folders. Give credentials in "
                "the environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        super().__init__(url.rstrip("/"))
        is_s3 = url.startswith("s3://")
        options = {"max_concurrency": 1} if is_s3 else {}  # or s3fs asks for each file's size before reading it
        try:
            self._files, self._root = url_to_fs(str(self), use_listings_cache=False, **options)
        except (ImportError, ValueError) as error:
            remedy = "Install Stillhouse with its s3 extra" if is_s3 else error
            raise UserError(f"{self} cannot be opened. {remedy}.") from None
        self._has_answered = False
        self._copy = _LocalCopy(copy_bytes)

    def read(self, name: str) -> bytes | None:
        if (data := self._copy.get(name)) is None:
            with suppress(FileNotFoundError):
                data = bytes(self._ask(partial(self._files.cat_file, f"{self._root}/{name}")))
                self._copy.offer(name, data)
        return data

    def write(self, files: Mapping[str, bytes]) -> None:
        self._put(files, self._files.pipe)

    def create(self, name: str, data: bytes) -> bool:
        """On S3 this is a conditional write, which only one of several writers wins."""

        def unless_it_exists(paths: Mapping[str, bytes]) -> bool:
            try:
                self._files.pipe(paths, mode="create")
            except OSError:  # s3fs knows the refusal only in Amazon's wording
                if self._files.isfile(f"{self._root}/{name}"):
                    return False
                raise
            return True

        return self._put({name: data}, unless_it_exists)

    def remove(self, name: str) -> None:
        path = f"{self._root}/{name}"
        with suppress(FileNotFoundError):
            is_file = self._ask(partial(self._files.isfile, path))  # s3fs's `rm` is silent when it is not allowed
            self._ask(partial(self._files.rm_file, path) if is_file else partial(self._files.rm, path, recursive=True))

    def remove_torn(self) -> None:
        """An upload that is cut short leaves no file."""

    def subfolders(self, name: str) -> list[str]:
        entries = self._ask(partial(self._files.ls, f"{self._root}/{name}", detail=True))
        return [self._within(entry["name"]) for entry in entries if entry["type"] == "directory"]

    def sizes(self, name: str = "") -> dict[str, int]:
        entries = self._ask(partial(self._files.find, f"{self._root}/{name}", detail=True))
        return {self._within(path): entry["size"] for path, entry in entries.items()}

    def holds_files(self) -> bool:
        """A console's "create folder" leaves an empty object whose name ends in a slash."""
        with suppress(FileNotFoundError):
            names = self._ask(partial(self._files.ls, self._root, detail=False))
            return any(name != f"{self._root}/" for name in names)
        return False

    def _within(self, path: str) -> str:
        return path.removeprefix(self._root).strip("/")

    def _put[T](self, files: Mapping[str, bytes], request: Callable[[Mapping[str, bytes]], T]) -> T:
        paths = {f"{self._root}/{name}": data for name, data in files.items()}
        if not self._files.async_impl:  # those that are asynchronous are object stores, which have no folders
            for folder in {path.rpartition("/")[0] for path in paths}:
                self._ask(partial(self._files.makedirs, folder, exist_ok=True))
        try:
            return self._ask(partial(request, paths))
        except FileNotFoundError as error:
            raise UserError(f"{self} cannot be written: {error}.") from None

    def _ask[T](self, request: Callable[[], T]) -> T:
        """Every request is safe to repeat. A store that has never answered is more likely misnamed than down."""

        def is_outage(error: BaseException) -> bool:
            is_an_answer = isinstance(error, FileNotFoundError | PermissionError)
            return self._has_answered and isinstance(error, Exception) and not is_an_answer

        try:
            answer = retry_in_outage(request, is_outage, str(self), OUTAGE_SECONDS)
        except FileNotFoundError:
            self._has_answered = True
            raise
        except Exception as error:  # each of fsspec's backends has errors of its own
            raise UserError(
                f"{self} cannot be reached: {cause_of(error)}. Check its address and credentials."
            ) from None
        self._has_answered = True
        return answer
