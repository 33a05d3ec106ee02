"""The bridges between blocking code and the event loop."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from types import CoroutineType, MethodType
from typing import Any, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_CLEAN_UP_SECONDS = 5
_loops: dict[tuple[int, int], asyncio.AbstractEventLoop] = {}
_loops_lock = threading.Lock()
_thread = threading.local()
_turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
_stands_for: contextvars.ContextVar[tuple[Any, asyncio.Task[Any] | None]] = contextvars.ContextVar("stands_for")


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on the shared background loop and wait. Ctrl-C cancels it, and lets it clean up."""
    loop = _background_loop()
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    tasks: list[asyncio.Task[None]] = []
    try:
        loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(_report(work, outcome))))
        return outcome.result()
    except BaseException:
        if not outcome.done():
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            concurrent.futures.wait([outcome], _CLEAN_UP_SECONDS)
        raise


def in_background(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    """Start `work` on the shared background loop, where it outlives its caller."""
    return asyncio.run_coroutine_threadsafe(work, _background_loop())


async def on_own_loop(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run `work` to its end on a new loop in a new thread, where nothing on this one can hold it up."""
    return await in_thread(lambda: asyncio.run(work()))  # type: ignore[no-any-return]


def turn_at(key: Hashable) -> asyncio.Lock:
    """A lock for the tasks of this event loop that give the same key.

    Each loop has its own, since a blocking call on one could otherwise wait for a task that it holds up.
    """
    return _turns.setdefault((asyncio.get_running_loop(), key), asyncio.Lock())


async def _report(work: Awaitable[T], outcome: concurrent.futures.Future[T]) -> None:
    try:
        outcome.set_result(await work)
    except BaseException as error:  # Even SystemExit belongs to the caller; here it would end the loop.
        outcome.set_exception(error)


def _background_loop() -> asyncio.AbstractEventLoop:
    # A loop cannot wait for itself, so a blocking call made on one goes a level deeper.
    depth = getattr(_thread, "depth", 0) + 1
    key = (os.getpid(), depth)
    with _loops_lock:
        if key not in _loops:
            loop = _loops[key] = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=(loop, depth), name="flock-loop", daemon=True).start()
            atexit.register(_close_connections, loop, os.getpid())
        return _loops[key]


def _serve(loop: asyncio.AbstractEventLoop, depth: int) -> None:
    _thread.depth = depth
    asyncio.set_event_loop(loop)
    while True:
        # A task passes these to whoever awaits it, and also throws them out of the loop.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _close_connections(loop: asyncio.AbstractEventLoop, owner: int) -> None:
    if owner == os.getpid():
        closing = asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop)
        concurrent.futures.wait([closing], _CLEAN_UP_SECONDS)


def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Awaitable[Any]:
    """Call users' code: an `async def` on the loop, anything else in a thread."""
    code = getattr(function, "__code__", None)
    if (code and code.co_flags & inspect.CO_COROUTINE) or inspect.iscoroutinefunction(function):
        return function(*args, **kwargs)  # type: ignore[no-any-return]
    return in_thread(lambda: function(*args, **kwargs))


async def in_thread(function: Callable[[*Arguments], Any], *args: *Arguments) -> Any:
    """Run `function(*args)` in a thread, which is abandoned on cancellation.

    Each call has a daemon thread of its own. A pool could be starved by functions that call back
    into the engine, and would hold up the process's exit for an abandoned one.
    """
    loop = asyncio.get_running_loop()
    outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()
    callbacks = _Callbacks(loop)

    def work() -> None:
        _thread.callbacks = callbacks
        try:
            outcome.set_result(function(*args))
        except StopIteration as error:  # A future cannot carry it.
            outcome.set_exception(RuntimeError(f"StopIteration: {error}"))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    try:
        value = await asyncio.wrap_future(outcome)
    finally:
        callbacks.close()
    return await value if isinstance(value, CoroutineType) else value


class _Callbacks:
    """Lets a thread wait for work on the loop that started it, until the thread is abandoned."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.task = acting_task()
        self._loop = loop
        self._waiting: concurrent.futures.Future[Any] | None = None
        self.closed = False

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        if self.closed:
            work.close()
            raise asyncio.CancelledError
        self._waiting = waiting = asyncio.run_coroutine_threadsafe(self._standing_in(work), self._loop)
        if self.closed:
            waiting.cancel()
        with contextlib.suppress(concurrent.futures.CancelledError):
            return waiting.result()
        raise asyncio.CancelledError

    async def _standing_in(self, work: Awaitable[T]) -> T:
        _stands_for.set((asyncio.current_task(), self.task))
        return await work

    def close(self) -> None:
        self.closed = True
        if self._waiting:
            self._waiting.cancel()


def acting_task() -> asyncio.Task[Any] | None:
    """The current task; for a plain `def` and its calls back, the task that is waiting for it."""
    try:
        current = asyncio.current_task()
    except RuntimeError:
        callbacks: _Callbacks | None = getattr(_thread, "callbacks", None)
        return callbacks.task if callbacks else None
    stand_in, principal = _stands_for.get((None, None))
    return principal if stand_in is current else current


def is_in_thread() -> bool:
    """Whether this is a plain `def` that an event loop is waiting for."""
    if "callbacks" not in _thread.__dict__:
        return False
    with contextlib.suppress(RuntimeError):
        return not asyncio.get_running_loop()
    return True


def is_abandoned() -> bool:
    """Whether this is a plain `def` whose caller was cancelled."""
    return is_in_thread() and _thread.callbacks.closed


def for_caller(work: Coroutine[Any, Any, Any]) -> Any:
    """`work` itself for async code to await, or its result for a plain `def` in its thread."""
    return _thread.callbacks.wait(work) if is_in_thread() else work


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """Wait for `work`. From a plain `def` in a run, it is done on the run's loop and is cancelled with the run."""
    return for_caller(work) if is_in_thread() else run_blocking(work)


class EitherWay:
    """What `either_way` puts in a class."""

    def __init__(self, method: Any) -> None:
        self.__func__ = method
        self._blocking = functools.wraps(method)(lambda *args, **named: for_caller(method(*args, **named)))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self.__func__
        is_blocking = "callbacks" in _thread.__dict__ and is_in_thread()  # The first test saves each step a call.
        return MethodType(self._blocking if is_blocking else self.__func__, instance)


def either_way(method: T) -> T:
    """Marks an `async` method that a plain `def` may call too, and then gets its result."""
    return EitherWay(method)  # type: ignore[return-value]


def invoke_method(part: Any, name: str, *args: Any) -> Awaitable[Any]:
    """`invoke` for a method, from the event loop. It spares each step the work of binding an `either_way` one."""
    method = type(part).__dict__.get(name)
    if type(method) is EitherWay and name not in part.__dict__:
        return method.__func__(part, *args)  # type: ignore[no-any-return]
    return invoke(getattr(part, name), *args)
