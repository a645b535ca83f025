"""glibc keeps memory that is freed, so one piece of work would add to the peak of the next."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def release_free_memory() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def keep_heap_small() -> None:
    """This lasts, so it is only for our own processes.

    The ends of threads' own heaps cannot be released. And once a large array has been freed, glibc would put
    later ones in the heap too, where they leave holes.
    """
    if configure := getattr(ctypes.CDLL(None), "mallopt", None):
        configure(_M_ARENA_MAX, 1)
        configure(_M_MMAP_THRESHOLD, 1 << 20)
        configure(_M_TRIM_THRESHOLD, 4 << 20)
