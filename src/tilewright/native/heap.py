"""glibc keeps memory that is freed, so one piece of work would add to the peak of the next."""

import ctypes

_M_ARENA_MAX = -8


def release_free_memory() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def share_one_heap() -> None:
    """The ends of threads' own heaps cannot be released. This lasts, so it is only for our own processes."""
    if configure := getattr(ctypes.CDLL(None), "mallopt", None):
        configure(_M_ARENA_MAX, 1)
