"""Threads for git's work. It can take long, and must not use up those that the rest of the server shares."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_THREADS = ThreadPoolExecutor(32, thread_name_prefix="git")


def in_thread(job: Callable[[*Arguments], T], *arguments: *Arguments) -> asyncio.Future[T]:
    """Run a job on one of git's threads. The job starts now, not when it is awaited."""
    return asyncio.get_running_loop().run_in_executor(_THREADS, job, *arguments)


async def finish_in_thread(job: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Run a blocking job. A caller that is cancelled waits for it, so that no later step meets it."""
    running = in_thread(job, *arguments)
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.gather(running, return_exceptions=True)


def join_threads() -> None:
    """Wait for the jobs that nobody awaits any more. No other can start afterwards."""
    _THREADS.shutdown()
