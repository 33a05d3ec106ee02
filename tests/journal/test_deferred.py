"""Batches through the providers' batch APIs."""

import asyncio
import json
import tempfile
import threading
import time
import uuid
from collections import Counter
from contextlib import suppress

import pytest
from aiohttp import web
from support.batches import EXPIRES, ChatBatches, MessageBatches, ResponsesBatches
from support.servers import KEY, answer, http_error, tool_call

from flock import (
    ConflictError,
    Deferred,
    Flock,
    FlockAgent,
    FlockContext,
    LimitError,
    Limits,
    ModelError,
    StillWaitingError,
    WiringError,
    agent,
    tool,
)
from flock.agents import MapAgent, TextAgent
from flock.evaluation import evaluate
from flock.journal import Journal
from flock.journal.storage import open_database
from flock.journal.storage.schema import TABLES
from flock.models import Cascade
from flock.testing import ScriptedModel

NO_WAIT = Deferred(wait=False)
ROWS = [{"message": f"row {number}"} for number in range(6)]


def said(body):
    content = (body.get("messages") or body["input"])[-1].get("content", "")
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def echo(body):
    return f"Re: {said(body)}"


@pytest.fixture(params=[ChatBatches, ResponsesBatches, MessageBatches])
def server(request):
    with request.param(lambda body: server.reply(body)) as server:
        server.reply = echo
        yield server


@pytest.fixture
def chat():
    with ChatBatches(lambda body: server.reply(body)) as server:
        server.reply = echo
        yield server


def one_step(server, journal, **options):
    return Flock(model=server.model(**options), agents=[TextAgent("clerk")], journal=journal)


@agent(output="reply")
async def twice(message: str, context: FlockContext) -> str:
    first = await context.complete([{"role": "user", "content": message}])
    return (await context.complete([{"role": "user", "content": first.text}])).text


def replies(batch):
    return [outcome.result["reply"] for outcome in batch]


def cost_of(outcomes):
    return sum(outcome.result.run.usage.cost for outcome in outcomes)


def stored(journal, table):
    return open_database(journal).query(f"SELECT * FROM {table}")


def send_and_leave(server, flock, rows=ROWS, **options):
    server.holds = True
    with pytest.raises(StillWaitingError):
        list(flock.run_batch(inputs=rows, deferred=NO_WAIT, **options))
    server.holds = False


def test_rows_go_in_waves_at_half_the_price_and_leave_nothing_behind(server, journal):
    flock = Flock(model=server.model(), agents=[twice], journal=journal)
    lines = []
    deferred = list(flock.run_batch(inputs=iter(ROWS), deferred=Deferred(progress=lines.append)))
    assert (server.sizes, server.live, server.leftovers) == ([6, 6], [], [])
    ordinary = list(flock.run_batch(inputs=ROWS))
    assert replies(deferred) == replies(ordinary) == [f"Re: Re: row {number}" for number in range(6)]
    assert cost_of(deferred) == pytest.approx(cost_of(ordinary) / 2)
    assert lines[0] == "Wave 1: 6 request(s) out, $0.0000 saved so far."
    assert lines[-1] == f"Wave 2: 0 request(s) out, ${cost_of(deferred):.4f} saved so far."


def test_a_price_of_your_own_is_halved(chat, journal):
    (outcome,) = one_step(chat, journal, price=(1e6, 1e6)).run_batch(inputs=ROWS[:1], deferred=True)
    assert outcome.result.run.usage.cost == 5


def test_tools_act_once_between_the_waves(server, journal):
    paid = []

    @tool
    def pay(euros: int) -> str:
        paid.append(euros)
        return "paid"

    server.reply = lambda body: "Done." if "paid" in json.dumps(body) else tool_call("pay", euros=int(said(body)[-1]))
    flock = Flock(model=server.model(), agents=[TextAgent("clerk", tools=[pay])], journal=journal)
    assert replies(flock.run_batch(inputs=ROWS, deferred=True)) == ["Done."] * 6
    assert (sorted(paid), server.sizes, stored(journal, "deferred")) == ([0, 1, 2, 3, 4, 5], [6, 6], [])


def test_a_tool_that_acts_asks_its_model_live_since_a_pause_would_repeat_it(chat, journal):
    paid = []

    @tool
    async def pay(context: FlockContext) -> str:
        paid.append(1)
        return (await context.complete([{"role": "user", "content": "receipt"}])).text

    chat.reply = lambda body: "paid" if "receipt" in said(body) or "paid" in said(body) else tool_call("pay")
    flock = Flock(model=chat.model(), agents=[TextAgent("clerk", tools=[pay])], journal=journal)
    assert replies(flock.run_batch(inputs=ROWS[:1], deferred=True)) == ["paid"]
    assert (paid, list(map(said, chat.live))) == ([1], ["receipt"])


def test_expired_and_failed_requests_go_again_and_refused_ones_fail_their_row(server, journal):
    seen = Counter()

    def fate(body):
        seen[said(body)] += 1
        return EXPIRES if said(body) == "row 0" and seen["row 0"] < 5 else None

    def reply(body):
        if said(body) == "row 1" and seen["row 1"] == 1:
            return http_error(500)
        return http_error(400, "Not this one.") if said(body) == "row 2" else echo(body)

    server.fate, server.reply = fate, reply
    flock = one_step(server, journal)
    outcomes = list(flock.run_batch(inputs=ROWS, deferred=True, batch_id="b"))
    assert [outcome.status for outcome in outcomes] == ["finished"] * 2 + ["failed"] + ["finished"] * 3
    assert (seen["row 2"], len(server.batched), server.leftovers) == (1, 5, [])
    assert Journal(journal).summary(outcomes[2].error.run.id).status == "failed"
    (ordinary,) = flock.run_batch(inputs=ROWS[2:3])
    assert (type(outcomes[2].error), str(outcomes[2].error)) == (type(ordinary.error), str(ordinary.error))

    server.reply = echo
    assert replies(flock.run_batch(inputs=ROWS, deferred=True, batch_id="b"))[2] == "Re: row 2"
    assert len(server.batched) == 6


def test_a_refused_setting_is_left_out_in_the_next_wave(chat, journal):
    refusal = http_error(400, "Unsupported parameter: 'temperature' is not supported with this model.")
    chat.reply = lambda body: refusal if "temperature" in body else echo(body)
    flock = Flock(model=chat.model(temperature=0.5), agents=[twice], journal=journal)
    assert len(replies(flock.run_batch(inputs=ROWS, deferred=True))) == 6
    assert chat.sizes == [6, 6, 6]


def test_a_fallback_is_deferred_too(chat, journal):
    chat.reply = lambda body: echo(body) if body["model"] == "gpt-4o" else http_error(500)
    flock = one_step(chat, journal, max_retries=1, fallbacks=[chat.model("openai/gpt-4o")])
    assert len(replies(flock.run_batch(inputs=ROWS, deferred=True))) == 6
    assert (chat.sizes, chat.live) == ([6, 6, 6], [])


def test_a_full_queue_is_fed_in_smaller_batches(server, journal):
    server.queue_limit = 4 if isinstance(server, MessageBatches) else 400
    rows = [{"message": f"row {number}"} for number in range(20)]
    assert len(replies(one_step(server, journal).run_batch(inputs=rows, deferred=True))) == 20
    assert (len(server.batched), server.leftovers) == (20, [])
    assert len(server.sizes) > 1


def test_a_wave_is_split_at_the_limits_of_count_and_size(chat, journal, monkeypatch):
    monkeypatch.setattr("flock.core.batch.shipping.MOST_REQUESTS", 4)
    list(one_step(chat, journal).run_batch(inputs=ROWS, deferred=True))
    monkeypatch.setattr("flock.core.batch.shipping.MOST_BYTES", 2800)
    list(one_step(chat, journal).run_batch(inputs=[{"message": "x" * 1000}] * 3, deferred=True))
    assert chat.sizes == [4, 2, 2, 1]


def test_the_same_call_picks_the_work_up_and_a_finished_batch_runs_anew(server, journal):
    for _ in range(2):
        send_and_leave(server, one_step(server, journal))
    assert len(server.batches) == 1
    assert len(replies(one_step(server, journal).run_batch(inputs=ROWS, deferred=NO_WAIT))) == 6
    assert server.sizes == [6]
    list(one_step(server, journal).run_batch(inputs=ROWS, deferred=True))
    assert server.sizes == [6, 6]


def test_a_failed_row_is_not_paid_for_again_at_each_start(chat, journal):
    chat.reply = lambda body: answer("", finish="length") if said(body) == "row 0" else echo(body)
    for _ in range(2):
        with pytest.raises(StillWaitingError):
            list(Flock(model=chat.model(), agents=[twice], journal=journal).run_batch(inputs=ROWS, deferred=NO_WAIT))
    first, *_ = Flock(model=chat.model(), agents=[twice], journal=journal).run_batch(inputs=ROWS, deferred=NO_WAIT)
    assert "cut off" in str(first.error)
    assert chat.sizes == [6, 5]


def test_a_waiting_row_is_a_paused_run_that_only_its_batch_continues(chat, journal):
    flock = one_step(chat, journal)
    send_and_leave(chat, flock, batch_id="b")
    run = Journal(journal).read(Journal(journal).runs()[0].id)
    assert (run.status, [question.kind for question in run.pending], flock.questions()) == ("paused", ["model"], [])
    with pytest.raises(ConflictError, match="waits for a provider's batch"):
        flock.resume(run.id)
    with pytest.raises(ConflictError, match="waits for a provider's batch"):
        list(flock.run_batch(inputs=ROWS, batch_id="b"))
    assert chat.live == []


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_batch_whose_creation_got_no_answer_is_paid_for_once(server, journal, moment):
    def fail_once(request):
        if request.method == "POST" and request.path.endswith("/batches"):
            setattr(server, moment, lambda request: None)
            raise web.HTTPBadGateway

    others = [{"message": f"other {number}"} for number in range(6)]
    for name in "abcd":  # Of the same size, and more than a page of them.
        send_and_leave(server, one_step(server, journal), others, batch_id=name)
    theirs = server.leftovers
    setattr(server, moment, fail_once)
    assert replies(one_step(server, journal).run_batch(inputs=ROWS, deferred=True))[0] == "Re: row 0"
    assert sorted(said(body) for body in server.batched if "row" in said(body)) == [row["message"] for row in ROWS]
    assert server.leftovers == theirs


def test_at_the_deadline_the_rest_is_cancelled_and_asked_live(server, journal):
    server.holds, server.done_before_cancel = True, 2
    outcomes = list(one_step(server, journal).run_batch(inputs=ROWS, deferred=True, deadline=1.5))
    assert replies(outcomes) == [f"Re: row {number}" for number in range(6)]
    assert (len(server.batched), len(server.live), server.leftovers) == (2, 4, [])
    costs = sorted(outcome.result.run.usage.cost for outcome in outcomes)
    assert costs == pytest.approx([costs[-1] / 2] * 2 + [costs[-1]] * 4)


def test_a_deadline_counts_from_the_first_start(chat, journal):
    send_and_leave(chat, one_step(chat, journal))
    time.sleep(0.3)
    chat.holds = True
    with pytest.raises(StillWaitingError):
        list(one_step(chat, journal).run_batch(inputs=ROWS, deferred=NO_WAIT, deadline=0.3))
    assert len(replies(one_step(chat, journal).run_batch(inputs=ROWS, deferred=NO_WAIT, deadline=0.3))) == 6
    assert len(chat.live) == 6


def test_max_cost_holds_and_the_finished_rows_are_given(chat, journal):
    chat.reply = lambda body: answer(echo(body), usage=(10, 10))
    flock = Flock(model=chat.model(price=(0, 2e5), max_tokens=20), agents=[twice], journal=journal)  # $1 a call.
    outcomes = []
    with pytest.raises(LimitError, match="max_cost=9"):
        outcomes += iter(flock.run_batch(inputs=ROWS, deferred=True, limits=Limits(max_cost=9), batch_id="b"))
    assert len(chat.batched) == 9
    assert Counter(outcome.status for outcome in outcomes)["finished"] >= 3
    assert len(replies(flock.run_batch(inputs=ROWS, deferred=True, limits=Limits(max_cost=13), batch_id="b"))) == 6
    assert len(chat.batched) == 12


def test_money_that_an_earlier_process_committed_counts(chat, journal):
    send_and_leave(chat, one_step(chat, journal), limits=Limits(max_calls=4))
    with pytest.raises(LimitError):
        list(one_step(chat, journal).run_batch(inputs=ROWS, deferred=True, limits=Limits(max_calls=4)))
    assert chat.sizes == [4]


def test_a_runs_own_limit_holds_in_a_fan_out(chat, journal):
    each = MapAgent("each", agent=FlockAgent("one", input="item", output="reply"), over="items")
    chat.reply = lambda body: {"reply": "ok"}
    flock = Flock(model=chat.model(), agents=[each], journal=journal, limits=Limits(max_calls=5))
    few, many = flock.run_batch(inputs=[{"items": list("abc")}, {"items": list("defghijklm")}], deferred=True)
    assert (few.status, type(many.error), chat.sizes) == ("finished", LimitError, [8])


def test_the_cache_answers_first_and_hides_no_reply_that_was_paid_for(chat, journal):
    chat.reply = lambda body: {"topic": "bees"} if "row" in said(body) else {"reply": "Buzz."}
    agents = [
        FlockAgent("sort", input="message", output="topic", router="write"),
        FlockAgent("write", input="topic", output="reply"),
    ]
    flock = Flock(model=chat.model(), agents=agents, journal=journal, cache=True)
    outcomes = list(flock.run_batch(inputs=ROWS, deferred=True, concurrency=1))
    assert sum(outcome.result.run.usage.calls for outcome in outcomes) == len(chat.batched) == 12
    assert replies(flock.run_batch(inputs=[*ROWS, {"message": "row 9"}], deferred=True)) == ["Buzz."] * 7
    assert chat.sizes == [6, 6, 1]


def test_a_prompt_that_never_comes_again_is_asked_live(chat, journal):
    @agent(output="reply")
    async def restless(message: str, context: FlockContext) -> str:
        return (await context.complete([{"role": "user", "content": uuid.uuid4().hex}])).text

    with pytest.warns(UserWarning, match="changes on each resume"):
        list(Flock(model=chat.model(), agents=[restless], journal=journal).run_batch(inputs=ROWS, deferred=True))
    assert (chat.sizes, len(chat.live)) == ([6], 6)


def test_a_model_with_no_batch_api_is_refused_unless_it_may_run_live(chat, journal):
    agents = [
        TextAgent("clerk", router="local"),
        FlockAgent("local", input="reply", output="mood", model=ScriptedModel(lambda request: {"mood": "calm"})),
    ]
    flock = Flock(model=chat.model(), agents=agents, journal=journal)
    with pytest.raises(WiringError, match="no batch API"):
        flock.run_batch(inputs=ROWS, deferred=True)
    assert not chat.files
    outcomes = flock.run_batch(inputs=ROWS, deferred=Deferred(allow_live=True))
    assert ([outcome.result["mood"] for outcome in outcomes], chat.sizes) == (["calm"] * 6, [6])


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"deadline": 5}, "needs it"),
        ({"deferred": "yes"}, "True or"),
        ({"deferred": True, "deadline": "1h"}, "timedelta"),
    ],
)
def test_bad_options_are_refused(chat, journal, options, why):
    with pytest.raises(WiringError, match=why):
        one_step(chat, journal).run_batch(inputs=ROWS, **options)


def test_it_needs_a_journal(chat):
    with pytest.raises(WiringError, match="journal"):
        one_step(chat, None).run_batch(inputs=ROWS, deferred=True)


def test_a_wrong_key_stops_the_batch_and_loses_nothing(server, journal):
    with pytest.raises(ModelError, match=r"batch API.*401"):
        list(one_step(server, journal, api_key="sk-wrong-0123456789").run_batch(inputs=ROWS, deferred=True))
    assert len(replies(one_step(server, journal).run_batch(inputs=ROWS, deferred=True))) == 6
    assert server.sizes == [6]


def test_a_server_that_has_no_batch_api_is_named(chat, journal):
    for response, why in [(web.HTTPNotFound, "HTTP 404"), (web.HTTPOk(text="{}"), "check api_base")]:

        def answer_otherwise(request, response=response):
            raise response

        chat.before = answer_otherwise
        with pytest.raises(ModelError, match=f"batch API of gpt-4o-mini at http.*{why}"):
            list(one_step(chat, journal).run_batch(inputs=ROWS, deferred=True))


def test_an_outage_is_waited_out_and_shown(chat, journal):
    def fail_once(request):
        if request.path.endswith("/content"):
            chat.before = lambda request: None
            raise web.HTTPServiceUnavailable

    chat.before = fail_once
    lines = []
    assert len(replies(one_step(chat, journal).run_batch(inputs=ROWS, deferred=Deferred(progress=lines.append)))) == 6
    assert ("HTTP 503" in lines[1], chat.sizes) == (True, [6])


def test_a_batch_that_is_refused_whole_says_why_and_its_file_is_removed(chat, journal):
    flock = one_step(chat, journal, name="openai/unbatched")
    with pytest.raises(ModelError, match="model not found"):
        list(flock.run_batch(inputs=ROWS, deferred=True))
    assert chat.leftovers == []
    assert len(replies(flock.run_batch(inputs=ROWS, deferred=True, deadline=0))) == 6


OTHER_ROWS = [{"message": f"other {number}"} for number in range(6)]


def echoes(rows):
    return [f"Re: {row['message']}" for row in rows]


def test_a_reply_to_an_earlier_prompt_is_outdated_and_never_cached(chat, journal):
    def deployed(prompt):
        return Flock(model=chat.model(), agents=[TextAgent("clerk", description=prompt)], journal=journal, cache=True)

    chat.reply = lambda body: "old" if "OLD" in str(body) else "new"
    send_and_leave(chat, deployed("OLD"), ROWS[:1], batch_id="b")
    for _ in range(2):
        with pytest.warns(UserWarning, match="has changed"):
            (outcome,) = deployed("NEW").run_batch(inputs=ROWS[:1], deferred=True, batch_id="b")
        assert (outcome.result["reply"], outcome.outdated) == ("old", True)
    assert deployed("NEW").run("clerk", ROWS[0])["reply"] == "new"


def test_a_row_stays_outdated_through_later_waves(chat, journal):
    def deployed(tokens):
        return Flock(model=chat.model(max_tokens=tokens), agents=[twice], journal=journal)

    send_and_leave(chat, deployed(20), ROWS[:1], batch_id="b")
    with pytest.warns(UserWarning, match="outdated"):
        (outcome,) = deployed(30).run_batch(inputs=ROWS[:1], deferred=True, batch_id="b")
    assert (outcome.outdated, chat.sizes) == (True, [1, 1])


@pytest.mark.parametrize(("deadline", "batched", "live"), [(None, 6, 0), (0, 0, 6)])
def test_the_wave_of_a_model_that_is_gone_is_cancelled(chat, journal, deadline, batched, live):
    send_and_leave(chat, one_step(chat, journal), batch_id="b")
    flock = one_step(chat, journal, name="openai/gpt-4o")
    assert replies(flock.run_batch(inputs=ROWS, deferred=True, batch_id="b", deadline=deadline)) == echoes(ROWS)
    assert ([body["model"] for body in chat.batched], len(chat.live)) == (["gpt-4o"] * batched, live)
    assert chat.leftovers == []


def test_the_wave_of_a_provider_that_is_gone_is_left_for_a_flock_that_reaches_it(chat, journal):
    send_and_leave(chat, one_step(chat, journal), batch_id="b")
    with MessageBatches(echo) as other, pytest.warns(UserWarning, match="cannot be cancelled"):
        assert replies(one_step(other, journal).run_batch(inputs=ROWS, deferred=True, batch_id="b")) == echoes(ROWS)
    list(one_step(chat, journal).run_batch(inputs=OTHER_ROWS, deferred=True))
    assert (len(chat.batched), chat.leftovers) == (6, [])


def test_two_lists_without_a_name_are_each_paid_for_once(server, journal):
    flock = one_step(server, journal)
    send_and_leave(server, flock)
    for rows in (OTHER_ROWS, ROWS):
        assert replies(flock.run_batch(inputs=rows, deferred=True)) == echoes(rows)
    assert (server.sizes, server.leftovers, stored(journal, "open_batches")) == ([6, 6], [], [])


def test_the_wave_of_replaced_rows_is_cancelled_and_frees_the_limit(chat, journal):
    flock, options = one_step(chat, journal), {"batch_id": "b", "limits": Limits(max_calls=6)}
    send_and_leave(chat, flock, **options)
    assert replies(flock.run_batch(inputs=OTHER_ROWS, deferred=True, **options)) == echoes(OTHER_ROWS)
    assert (len(chat.batched), chat.leftovers) == (6, [])


def test_what_replaced_rows_were_answered_counts_against_the_limit(chat, journal):
    flock, options = one_step(chat, journal), {"batch_id": "b", "limits": Limits(max_calls=6)}
    send_and_leave(chat, flock, **options)
    chat.done_before_cancel = 2
    with pytest.raises(LimitError):
        list(flock.run_batch(inputs=OTHER_ROWS, deferred=True, **options))
    assert len(chat.batched) == 6


@pytest.mark.parametrize("sent", [3, 6])
def test_the_wave_of_cancelled_rows_is_removed_and_the_others_go_on(server, journal, sent):
    flock, options = one_step(server, journal), {"batch_id": "b", "limits": Limits(max_calls=sent)}
    send_and_leave(server, flock, ROWS[:sent], **options)
    for run in Journal(journal).runs():
        flock.cancel(run.id)
    statuses = [outcome.status for outcome in flock.run_batch(inputs=ROWS, deferred=True, **options)]
    assert statuses == ["cancelled"] * sent + ["finished"] * (6 - sent)
    assert (len(server.batched), server.leftovers) == (6 - sent, [])


def test_any_batch_removes_the_wave_of_a_forgotten_owner_and_no_other(chat, journal):
    flock = one_step(chat, journal)
    send_and_leave(chat, flock, owner="ada")
    send_and_leave(chat, flock, OTHER_ROWS, owner="bob")
    flock.forget_owner("ada")
    list(flock.run_batch(inputs=ROWS[:1], deferred=True))
    assert (len(chat.batched), len(chat.leftovers)) == (1, 1)
    assert replies(flock.run_batch(inputs=OTHER_ROWS, deferred=True, owner="bob")) == echoes(OTHER_ROWS)
    assert (len(chat.batched), chat.leftovers) == (7, [])


def test_a_row_that_lacks_an_input_speaks_only_of_itself(chat, journal):
    good, bad = one_step(chat, journal).run_batch(inputs=[ROWS[0], {}], deferred=True)
    assert (good.status, "this run did not start" in str(bad.error)) == ("finished", True)


def test_one_process_at_a_time_has_a_batch(chat, journal):
    def meanwhile(line):
        seen.append(asyncio.ensure_future(one_step(chat, journal).run_batch(inputs=ROWS, deferred=True)))

    async def main():
        await one_step(chat, journal).run_batch(
            inputs=ROWS, deferred=Deferred(progress=lambda line: seen or meanwhile(line))
        )
        with pytest.raises(ConflictError, match="running already"):
            await seen[0]

    seen = []
    asyncio.run(main())
    assert chat.sizes == [6]


async def test_a_batch_is_held_across_machines_and_after_a_lost_connection(chat, postgres, tmp_path, monkeypatch):
    database = open_database(postgres)
    here = "(SELECT oid FROM pg_database WHERE datname = current_database())"
    holders = f"SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND database = {here}"
    waiting = (
        f"SELECT pid FROM pg_stat_activity WHERE pid IN ({holders}) AND query = 'SELECT 1' AND backend_xmin IS NULL"
    )

    async def holder():
        async with asyncio.timeout(60):
            while not (found := database.column(waiting)):
                await asyncio.sleep(0.02)
        return found[0]

    chat.holds = True
    first = asyncio.ensure_future(one_step(chat, postgres).run_batch(inputs=ROWS, deferred=True))
    assert database.column("SELECT pg_terminate_backend(?::int, 5000)", await holder()) == [True]
    await holder()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # The second shares no file with the first.
    with pytest.raises(ConflictError, match="running already"):
        await one_step(chat, postgres).run_batch(inputs=ROWS, deferred=NO_WAIT)
    chat.holds = False
    assert (len(replies(await first)), chat.sizes, database.column(holders)) == (6, [6], [])


async def test_a_wave_is_not_sent_by_a_process_that_has_lost_its_batch(postgres):
    class Slow(ChatBatches):
        async def _upload(self, request):
            if not uploading.is_set():
                uploading.set()
                await asyncio.to_thread(may_end.wait)
            return await super()._upload(request)

    uploading, may_end = threading.Event(), threading.Event()
    here = "(SELECT oid FROM pg_database WHERE datname = current_database())"
    cut = f"SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory' AND database = {here}"
    with Slow(echo) as server:

        async def run():
            with suppress(ConflictError):
                return replies(await one_step(server, postgres).run_batch(inputs=ROWS, deferred=True, batch_id="b"))

        first = asyncio.ensure_future(run())
        await asyncio.to_thread(uploading.wait)
        assert open_database(postgres).column(cut) == [True]
        second = await run()
        may_end.set()
        assert len(await first or second) == 6
        assert server.sizes == [6]


def test_forgetting_an_owner_removes_their_requests_and_no_key_is_stored(chat, journal):
    send_and_leave(chat, one_step(chat, journal), [{"message": "ada's secret"}], owner="ada")
    send_and_leave(chat, one_step(chat, journal), [{"message": "bob's wish"}], owner="bob")
    Journal(journal).forget_owner("ada")
    everything = str([stored(journal, table) for table in TABLES])
    assert "secret" not in everything
    assert KEY not in everything
    assert "wish" in str(stored(journal, "deferred"))


def test_a_person_is_asked_between_waves(chat, journal):
    @tool(approval=True)
    def refund() -> str:
        return "refunded"

    chat.reply = lambda body: "Done." if "refunded" in said(body) else tool_call("refund")
    flock = Flock(model=chat.model(), agents=[TextAgent("clerk", tools=[refund])], journal=journal)
    (outcome,) = flock.run_batch(inputs=ROWS[:1], deferred=True)
    assert flock.resume(outcome.result.run, {"approved": True})["reply"] == "Done."


def test_unordered_outcomes_come_with_their_wave(chat, journal):
    chat.reply = lambda body: "nonsense" if len(body["messages"]) < 3 and "row 0" in said(body) else {"reply": "ok"}
    flock = Flock(model=chat.model(), agents=[FlockAgent("clerk", input="message", output="reply")], journal=journal)
    order = [outcome.index for outcome in flock.run_batch(inputs=ROWS, deferred=True, ordered=False)]
    assert (sorted(order), order[-1]) == ([0, 1, 2, 3, 4, 5], 0)


def test_a_cascade_starts_with_small_waves_and_learns(chat, journal):
    chat.is_typed = False
    chat.reply = lambda body: answer({"team": "cards"}, logprobs=[{"token": "cards", "logprob": -0.001}])
    cascade = Cascade([chat.model(), chat.model("openai/gpt-4o")])
    sorter = FlockAgent("sort", input="message", output="team: Literal['cards', 'loans']")
    rows = [{"message": f"row {number}"} for number in range(400)]
    outcomes = Flock(model=cascade, agents=[sorter], journal=journal).run_batch(inputs=rows, deferred=True)
    assert {outcome.result["team"] for outcome in outcomes} == {"cards"}
    assert chat.sizes[0] == 50
    assert Counter(body["model"] for body in chat.batched)["gpt-4o"] < 280


def test_an_evaluation_and_its_judge_are_deferred(chat, journal):
    def reply(body):
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        fields = schema["properties"].items() if schema else ()
        return {name: field.get("type") == "boolean" or "Fine." for name, field in fields} or echo(body)

    chat.reply = reply
    for _ in range(2):
        with pytest.raises(StillWaitingError):
            evaluate(one_step(chat, journal), ROWS, "The reply is polite.", deferred=NO_WAIT)
    report = evaluate(one_step(chat, journal), ROWS, "The reply is polite.", deferred=True)
    assert (chat.sizes, chat.live) == ([6, 6], [])
    assert [score.mean for score in report.scores.values()] == [1]


def test_openais_own_client_agrees_with_the_server():
    from openai import OpenAI

    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}
    line = json.dumps({"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body})
    with (
        ChatBatches(echo) as server,
        OpenAI(base_url=server.url, api_key=KEY, _strict_response_validation=True) as client,
    ):
        file = client.files.create(file=("in.jsonl", line.encode()), purpose="batch")
        given = {"input_file_id": file.id, "endpoint": "/v1/chat/completions", "completion_window": "24h"}
        made = [client.batches.create(**given, metadata={"n": "1"}).id for _ in range(5)]
        assert [batch.id for batch in client.batches.list()] == made[::-1]
        assert client.batches.cancel(made[1]).status == "cancelling"
        result = json.loads(client.files.content(client.batches.retrieve(made[0]).output_file_id).text)
        assert result["response"]["body"]["choices"][0]["message"]["content"] == "Re: Hi"
        assert [file.id for file in client.files.list(purpose="batch")] == [file.id]
        assert client.files.delete(file.id).deleted


def test_anthropics_own_client_agrees_with_the_server():
    from anthropic import Anthropic

    params = {"model": "claude-haiku-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    with (
        MessageBatches(echo) as server,
        Anthropic(base_url=server.url, api_key=KEY, _strict_response_validation=True) as client,
    ):
        batches = client.messages.batches
        made = [batches.create(requests=[{"custom_id": "a", "params": params}]).id for _ in range(5)]
        assert batches.cancel(made[1]).processing_status == "canceling"
        assert [batch.id for batch in batches.list()] == made[::-1]
        assert [entry.result.message.content[0].text for entry in batches.results(made[0])] == ["Re: Hi"]
        assert [entry.result.type for entry in batches.results(made[1])] == ["canceled"]
        assert batches.with_raw_response.delete(made[0]).status_code == 200


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(chat, journal, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", chat.origin.replace("http://", "socks5://ada:hunter2-secret@"))
    with pytest.raises(ModelError, match="only HTTP proxies") as caught:
        list(one_step(chat, journal).run_batch(inputs=ROWS, deferred=NO_WAIT))
    assert "hunter2-secret" not in str(caught.value)
