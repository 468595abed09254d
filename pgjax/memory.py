"""Refusing work that cannot fit in this machine's memory, before any of it is begun."""

import math
import os


def physical_memory() -> float:
    """In bytes. Windows does not say, but it fails an allocation that it cannot serve."""
    if os.name == "nt":
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_memory(what: str, size: float) -> None:
    if size > physical_memory():
        raise TooLarge(
            f"{what} would need about {size / 1e9:,.1f} GB of memory, and this machine has "
            f"{physical_memory() / 1e9:,.1f} GB."
        )


class TooLarge(MemoryError, ValueError):
    """A problem that is refused for its size."""
