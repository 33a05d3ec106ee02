from __future__ import annotations

import asyncio
import signal
from contextlib import suppress

import click

from flock.cli.options import Target, runs_a_flock
from flock.cli.output import tell


@click.command("worker")
@runs_a_flock
@click.option("--also", multiple=True, metavar="QUEUE", help="Another queue to take from, such as an agent's own.")
@click.option("--concurrency", type=click.IntRange(1), default=100, metavar="N", help="Steps at once; 100 by default.")
def command(target: Target, also: tuple[str, ...], concurrency: int) -> None:
    """Take a flock's steps from Temporal, until stopped."""
    flock = target.flock
    if not flock.temporal:
        raise click.UsageError("Give --temporal HOST:PORT.")
    from flock.temporal import Temporal, Worker

    cluster = Temporal.of(flock.temporal)
    worker = Worker(flock, queues=[cluster.queue or flock.name, *also], concurrency=concurrency)

    async def work() -> None:
        await cluster.connect()
        tell(f"Taking steps of {flock.name!r} from {', '.join(map(repr, worker.queues))} at {cluster.address}.")
        if elsewhere := {agent.task_queue for agent in flock.agents.values()} - {None, *worker.queues}:
            tell(f"Other workers must take: {', '.join(sorted(map(repr, elsewhere)))}.")
        running = asyncio.create_task(worker.run())
        with suppress(NotImplementedError):  # Windows has no such handlers.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, running.cancel)
        with suppress(asyncio.CancelledError):
            await running

    asyncio.run(work())
