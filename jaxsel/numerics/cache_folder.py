"""A private folder of entries by key. Any trouble with it only means that an entry is absent."""

import hashlib
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import platformdirs

VARIABLE = "JAXSEL_CACHE_DIR"
# Some thousands of programs. Those used least recently make way.
MOST_BYTES = 2**28
_SUFFIX = ".program"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def location() -> str | None:
    """None if the cache is switched off, or if this system cannot say who owns a file."""
    chosen = os.environ.get(VARIABLE)
    if (chosen or "").lower() == "off" or not hasattr(os, "geteuid"):
        return None
    parent = os.path.expanduser(chosen) if chosen else platformdirs.user_cache_dir("jaxsel")
    return os.path.join(parent, "compiled")


def _require_private(descriptor: int) -> None:
    status = os.fstat(descriptor)
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise PermissionError("It is not private to this user.")


@contextmanager
def _opened(path: str) -> Iterator[int]:
    """Files are opened through this descriptor, so the folder cannot change after its check."""
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _require_private(folder)
        yield folder
    finally:
        os.close(folder)


def _open_entry(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(path: str, key: str) -> bytes | None:
    """What this user wrote under `key`, if it is intact and nobody else can have changed it."""
    with (
        suppress(OSError),
        _opened(path) as folder,
        open(key + _SUFFIX, "rb", opener=partial(_open_entry, folder)) as file,
    ):
        _require_private(file.fileno())
        checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        if content and checksum == _checksum(key, content):
            with suppress(OSError):
                os.utime(file.fileno())
            return content
    return None


def _trim(folder: int) -> None:
    entries = []
    for name in os.listdir(folder):
        # Another process may be trimming too.
        with suppress(FileNotFoundError):
            if name.endswith(_SUFFIX):
                status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                entries.append((status.st_mtime_ns, status.st_size, name))
    total = 0
    for _, size, name in sorted(entries, reverse=True):
        total += size
        if total > MOST_BYTES:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)


def write(path: str, key: str, content: bytes) -> None:
    """An entry appears whole or not at all. A draft left by a kill is trimmed like any entry."""
    if len(content) > MOST_BYTES:
        return
    draft = uuid.uuid4().hex + _SUFFIX
    with suppress(OSError):
        os.makedirs(path, 0o700, exist_ok=True)
        with _opened(path) as folder:
            try:
                with open(draft, "xb", opener=partial(_open_entry, folder)) as file:
                    file.write(_checksum(key, content) + content)
                os.replace(draft, key + _SUFFIX, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(draft, dir_fd=folder)
            _trim(folder)
