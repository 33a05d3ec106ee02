"""One deletion removes a run, a session or an owner from every store, and pruning takes only what is over."""

import asyncio
import sqlite3
import threading
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from support.agents import prompt_of
from support.stores import holds
from support.stores import rows as stored_rows

from flock import ConflictError, Flock, FlockContext, InputError, JournalError, RunCancelledError, agent
from flock.agents import HumanAgent, TextAgent
from flock.journal import Journal, Removed
from flock.testing import ScriptedModel

NOW = timedelta(0)


def desk(journal):
    @agent(output="message", router=TextAgent("bot"))
    async def note(message: str, context: FlockContext) -> str:
        await context.store.put("notes", context.run_id, message)
        await context.store.put("settings", "colour", "blue", shared=True)
        return message

    return Flock(model=ScriptedModel(lambda request: "Noted."), agents=[note], journal=journal, cache=True)


def is_stored(journal, text):
    files = journal.parent.rglob("*") if isinstance(journal, Path) else ()
    return holds(journal, text) or any(text.encode() in file.read_bytes() for file in files if file.is_file())


@pytest.mark.parametrize(
    "delete",
    [
        lambda journal: journal.delete("gone"),
        lambda journal: journal.forget_session("s", owner="ada"),
        lambda journal: journal.forget_owner("ada"),
    ],
    ids=["run", "session", "owner"],
)
def test_all_that_a_run_stored_goes_with_it_and_is_counted(journal, delete):
    flock = desk(journal)
    flock.run(input={"message": "measles"}, session="s", owner="bob")
    flock.run(input={"message": "shingles"}, session="s", owner="ada", run_id="gone")
    assert delete(Journal(journal)) == Removed(runs=1, turns=1, cached_steps=1, values=1)
    assert not is_stored(journal, "shingles")
    assert flock.messages("s", owner="ada") == []
    assert flock.messages("s", owner="bob")[0]["content"] == "measles"
    assert asyncio.run(flock.store.get("settings", "colour")) == "blue"
    assert not flock.forget_owner("ada")


def test_a_session_is_forgotten_after_its_runs_were_pruned(journal):
    flock = desk(journal)
    flock.run(input={"message": "shingles"}, session="s")
    Journal(journal).prune()
    assert flock.forget_session("s") == Removed(turns=1, cached_steps=1, values=1)
    assert not is_stored(journal, "shingles")


def test_a_deleted_turn_is_not_told_again_from_memory(journal):
    flock = desk(journal)
    for word in ("shingles", "second", "third"):
        flock.run(input={"message": word}, session="s", run_id=word)
    Journal(journal).delete("shingles")
    flock.run(input={"message": "fourth"}, session="s")
    assert "shingles" not in prompt_of(flock.model.requests[-1])
    assert "second" in prompt_of(flock.model.requests[-1])


def test_a_deleted_runs_id_can_be_used_again(journal):
    flock = desk(journal)
    for _ in range(2):
        assert flock.run(input={"message": "Hi"}, run_id="r").reply == "Noted."
        assert Journal(journal).delete("r").values == 1


@pytest.mark.parametrize("way", ["session", "owner", "unrecorded"])
async def test_a_run_in_flight_is_cancelled_and_its_late_writes_are_refused(journal, way):
    stores, began = [], asyncio.Event()

    @agent(output="reply")
    async def wait(message: str, context: FlockContext) -> str:
        stores.append(context.store)
        began.set()
        await asyncio.sleep(60)
        return message

    is_recorded = way != "unrecorded"
    flock = Flock(agents=[wait], journal=journal if is_recorded else None)
    session = "s" if is_recorded else None
    running = asyncio.create_task(flock.run_async(input={"message": "shingles"}, owner="ada", session=session))
    await began.wait()
    other = Journal(journal) if is_recorded else flock
    removed = other.forget_session("s", owner="ada") if way == "session" else other.forget_owner("ada")
    assert removed.runs == is_recorded
    with pytest.raises(RunCancelledError):
        await stores[0].put("notes", "late", "shingles")
    with pytest.raises(RunCancelledError):
        await running
    assert await flock.store.read("notes") == []
    assert not (is_recorded and is_stored(journal, "shingles"))


def test_busy_runs_leave_nothing_behind_when_their_owner_is_forgotten(journal):
    all_began = threading.Barrier(5)
    errors = []

    @agent(output="reply")
    async def scribble(context: FlockContext) -> str:
        await asyncio.to_thread(all_began.wait)
        while True:
            await context.store.put(context.run_id, str(time.time()), "shingles")
            await asyncio.sleep(0.002)

    def run():
        try:
            Flock(agents=[scribble], journal=journal).run(owner="ada")
        except RunCancelledError as error:
            errors.append(error)

    Flock(journal=journal).messages("s")
    threads = [threading.Thread(target=run) for _ in range(4)]
    for thread in threads:
        thread.start()
    all_began.wait()
    time.sleep(0.1)
    assert Journal(journal).forget_owner("ada").runs == 4
    for thread in threads:
        thread.join()
    assert len(errors) == 4
    assert not is_stored(journal, "shingles")


def test_a_forgotten_owners_batch_starts_no_more_rows(journal):
    @agent(output="done")
    def row(number: int) -> bool:
        if number == 1:
            Journal(journal).forget_owner("ada")
        return True

    rows = [{"number": number} for number in range(5)]
    with pytest.raises(RunCancelledError):
        list(Flock(agents=[row], journal=journal).run_batch("row", rows, owner="ada", batch_id="may", concurrency=1))
    assert Journal(journal).runs() == []


def test_a_large_value_stays_until_its_last_use_goes(journal):
    flock, text = desk(journal), 'shingles "blob":" ' * 500
    for owner in ("ada", "bob"):
        for _ in range(3):
            flock.run(input={"message": text}, owner=owner, session="s")
    flock.forget_owner("ada")
    Journal(journal).prune()
    assert text in repr(desk(journal).messages("s", owner="bob"))
    flock.forget_owner("bob")
    assert not any(stored_rows(journal, f"SELECT 1 FROM {table}") for table in ("blobs", "blob_uses", "loose_blobs"))


def test_a_large_value_that_nothing_came_to_use_goes_too(journal):
    flock = desk(journal)
    flock.run(input={"message": "Hello."}, owner="ada", run_id="taken")
    with pytest.raises(ConflictError):
        flock.run(input={"message": "shingles " * 1000}, owner="ada", run_id="taken")
    flock.forget_owner("ada")
    assert not is_stored(journal, "shingles")


def test_runs_that_store_what_another_replica_is_deleting_keep_it(postgres):
    flock, other, text = desk(postgres), desk(postgres).run_service.journal(), "shingles " * 1000
    for _ in range(25):
        flock.run(input={"message": text}, owner="ada")
        (forgetting := threading.Thread(target=other.forget_owner, args=["ada"])).start()
        run = flock.run(input={"message": text}, owner="bob").run
        forgetting.join()
        assert other.read(run.id).state["message"] == text
        flock.forget_owner("bob")


def test_an_owner_with_many_runs_is_counted_whole(journal):
    flock = desk(journal)
    list(flock.run_batch("note", [{"message": f"shingles {n}"} for n in range(60)], owner="ada"))
    assert flock.forget_owner("ada") == Removed(runs=60, cached_steps=60, values=60)
    assert not is_stored(journal, "shingles")


def test_an_empty_owner_does_not_stand_for_none(journal):
    flock = desk(journal)
    flock.run(input={"message": "Hi"}, session="s")
    for forgetting in (flock, Journal(journal)):
        with pytest.raises(InputError, match="owner"):
            forgetting.forget_session("s", owner="")
    assert flock.messages("s")


def test_a_log_that_cannot_be_wiped_is_an_error_until_it_can(tmp_path, monkeypatch):
    for module in ("flock.common.sqlite", "flock.journal.storage.sqlite"):
        monkeypatch.setattr(f"{module}.BUSY_SECONDS", 0.1)
    flock = desk(journal := tmp_path / "runs.db")
    flock.run(input={"message": "shingles"}, owner="ada")
    with closing(sqlite3.connect(journal, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM runs").fetchall()
        with pytest.raises(JournalError, match=r"may still be in .*-wal"):
            flock.forget_owner("ada")
    flock.forget_owner("ada")
    assert not is_stored(journal, "shingles")


# Retention


def test_retention_takes_idle_conversations_whole_and_spares_those_in_use(journal):
    flock = Flock(model=ScriptedModel(lambda r: "Noted."), agents=[TextAgent("bot")], journal=journal, cache=True)
    flock.run(input={"message": "shingles"}, session="idle")
    for session in ("active", "paused"):
        flock.run(input={"message": "Hello"}, session=session)
    flock.run(HumanAgent("ask"), session="paused")
    cut = time.time()
    time.sleep(1)
    flock.run(input={"message": "Again"}, session="active")
    assert Journal(journal).prune(older_than=timedelta(seconds=time.time() - cut - 0.1)) == 3
    assert [len(flock.messages(session)) for session in ("idle", "active", "paused")] == [0, 4, 3]
    assert not is_stored(journal, "shingles")


@pytest.mark.parametrize(("options", "stays"), [({"older_than": NOW}, False), ({"keep": 0}, True)])
def test_retention_by_age_takes_what_a_run_cached(journal, options, stays):
    flock = Flock(
        model=ScriptedModel(lambda r: "It is shingles."), agents=[TextAgent("bot")], journal=journal, cache=True
    )
    flock.run(input={"message": "What is this rash?"})
    assert Journal(journal).prune(**options) == 1
    assert is_stored(journal, "shingles") == stays


class Mailing:
    def __init__(self, journal):
        self.sent = []
        self.is_down = False

        @agent(output="status_line")
        def mail(to: str) -> str:
            if to == "c" and self.is_down:
                raise OSError("The mail server is down.")
            self.sent.append(to)
            return "Sent."

        self.flock = Flock("mailing", agents=[mail], journal=journal)

    def send(self, rows=None):
        rows = [{"to": to} for to in "abc"] if rows is None else rows
        return self.flock.run_batch("mail", rows, batch_id="may", concurrency=1)


def test_pruning_spares_a_batch_until_its_failed_rows_are_done(journal):
    mailing = Mailing(journal)
    mailing.is_down = True
    list(mailing.send())
    assert Journal(journal).prune(older_than=NOW) == 0
    assert Journal(journal).prune(keep=1, unfinished=True) == 0
    mailing.is_down = False
    list(zip("abc", mailing.send(), strict=False))
    assert mailing.sent == ["a", "b", "c"]
    assert Journal(journal).prune() == 3


@pytest.mark.parametrize("unfinished", [False, True])
def test_pruning_spares_a_batch_that_stopped_between_rows_unless_asked(journal, unfinished):
    def broken_off():
        yield {"to": "a"}
        raise OSError("The file is gone.")

    mailing = Mailing(journal)
    with pytest.raises(OSError, match="gone"):
        list(mailing.send(broken_off()))
    assert Journal(journal).prune(unfinished=unfinished) == unfinished
    list(mailing.send({"to": to} for to in "abc"))
    assert mailing.sent.count("a") == 1 + unfinished
    assert Journal(journal).prune() == 3


def test_a_running_run_is_not_deleted_by_its_id(journal):
    @agent(output="reply")
    def refuse(context: FlockContext) -> str:
        with pytest.raises(ConflictError, match="still running"):
            Journal(journal).delete(context.run_id)
        return "Alive."

    assert Flock(agents=[refuse], journal=journal).run().reply == "Alive."
