"""`ovaction cache`: shows what the cache holds, or prunes it."""

import time
from pathlib import Path

from ovaction.cache.inventory import CacheItem, items_in, remove
from ovaction.errors import ConfigError
from ovaction.text import counted, log_safe, size_in_words

_DAY = 24 * 3600
_GROUPS = {"result": "results ({files})", "memo": "records of downloads", "work": "work of running or killed runs"}


def cache_command(cache_dir: Path, prune: bool, max_size: int | None, older_than_days: float | None) -> int:
    """Pruning with no limit removes all that no run is using."""
    if not prune and (max_size is not None or older_than_days is not None):
        raise ConfigError("--max-size and --older-than say what to prune. Add --prune.")
    if older_than_days is not None and not older_than_days >= 0:
        raise ConfigError("--older-than takes a number of days, 0 or more.")
    if cache_dir.exists() and not cache_dir.is_dir():
        raise ConfigError(f"The cache {cache_dir} is not a folder. Check --cache-dir.")
    try:
        lines = _prune(items_in(cache_dir), max_size, older_than_days) if prune else []
        lines += _describe(cache_dir, items_in(cache_dir))
    except OSError as error:
        action = "prune" if prune else "read"
        raise ConfigError(f"Can't {action} the cache {cache_dir}: {error.strerror}. Check its permissions.") from None
    print(log_safe("\n".join(lines)))
    return 0


def _prune(items: list[CacheItem], max_size: int | None, older_than_days: float | None) -> list[str]:
    everything = max_size is None and older_than_days is None
    cutoff = -1.0 if older_than_days is None else time.time() - older_than_days * _DAY
    before = size = sum(item.size for item in items)
    in_use = 0
    for item in sorted(items, key=lambda item: (item.kind != "work", item.last_used)):
        too_big = max_size is not None and size > max_size
        if everything or too_big or item.kind == "work" or item.last_used < cutoff:
            if remove(item):
                size -= item.size
            elif item.path.suffix != ".lock":
                in_use += 1
    kept = f" Kept {counted(in_use, 'folder')} that a run is using." if in_use else ""
    return [f"Freed {size_in_words(before - size)}.{kept}"]


def _describe(cache_dir: Path, items: list[CacheItem]) -> list[str]:
    rows = [_row([item], item.label) for item in sorted(items, key=lambda item: -item.size) if item.kind == "entry"]
    for kind, label in _GROUPS.items():
        group = [item for item in items if item.kind == kind]
        if group:
            rows.append(_row(group, label.format(files=counted(len(group), "file"))))
    if not rows:
        return [f"The cache {cache_dir} is empty."]
    total = size_in_words(sum(item.size for item in items))
    return [f"The cache {cache_dir} holds {total}.", f"{'size':>10}  {'last used':<10}  content", *rows]


def _row(items: list[CacheItem], label: str) -> str:
    last_used = time.strftime("%Y-%m-%d", time.localtime(max(item.last_used for item in items)))
    return f"{size_in_words(sum(item.size for item in items)):>10}  {last_used}  {label}"
