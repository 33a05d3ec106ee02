import asyncio
import importlib
import random
import sys

import pytest
from support.servers import OpenAIServer, http_error

from flock import Flock, FlockAgent, FlockError, LimitError, Limits, ModelError, agent
from flock.journal import Journal
from flock.testing import ScriptedModel, tool_call


def payer(journal, paid, description="Pay it."):
    def pay(invoice: str) -> str:
        paid.append(invoice)
        return "ok"

    def reply(request):
        last = request.messages[-1]
        return {"note": "paid"} if last["role"] == "tool" else tool_call("pay", invoice=last["content"])

    clerk = FlockAgent("clerk", description=description, input="invoice: int", output="note", tools=[pay])
    return Flock(model=ScriptedModel(reply), agents=[clerk], journal=journal)


def as_rows(numbers):
    return [{"invoice": number} for number in numbers]


def test_a_row_is_paid_once_for_each_repeat_however_the_file_is_edited(journal):
    rng, paid, most = random.Random(1), [], {}
    for _ in range(6):
        numbers = [rng.randrange(8) for _ in range(rng.randrange(1, 14))]
        assert all(
            o.status == "finished" for o in payer(journal, paid).run_batch(inputs=as_rows(numbers), batch_id="b")
        )
        most = {n: max(most.get(n, 0), numbers.count(n)) for n in range(8)}
        assert {n: paid.count(f"invoice: {n}") for n in range(8)} == most


def test_rows_that_another_definition_finished_are_kept_and_marked(journal):
    paid = []
    assert not any(
        o.outdated for _ in range(2) for o in payer(journal, paid).run_batch(inputs=as_rows([1]), batch_id="b")
    )
    with pytest.warns(UserWarning, match="another definition"):
        frame = payer(journal, paid, "Pay twice.").run_batch(inputs=as_rows([2, 1]), batch_id="b").to_pandas()
    assert list(frame.outdated) == [False, True] and len(paid) == 2


def test_two_owners_batches_of_one_name_are_two_batches(journal):
    paid = []
    for owner in ("a", "b", "a"):
        list(payer(journal, paid).run_batch(inputs=as_rows([1]), batch_id="b", owner=owner))
    assert len(paid) == 2


def test_a_row_that_cannot_be_run_is_listed_until_it_is_mended(journal):
    flock = payer(journal, [])
    list(flock.run_batch(inputs=[{"invoice": 1}, {}], batch_id="b"))
    assert ["invoice" in run.error for run in Journal(journal).runs(status="failed")] == [True]
    list(flock.run_batch(inputs=as_rows([1, 2]), batch_id="b"))
    assert [run.status for run in Journal(journal).runs()] == ["finished"] * 2


def test_after_a_limit_the_rows_that_were_paid_for_can_be_had():
    batch = payer(None, []).run_batch(inputs=as_rows(range(10)), concurrency=1, limits=Limits(max_calls=6))
    with pytest.raises(LimitError):
        batch.to_pandas()
    with pytest.warns(UserWarning, match="stopped after"):
        assert list(batch.to_pandas().status[:3]) == ["finished"] * 3


def test_a_row_is_outdated_while_a_module_differs_from_the_one_that_it_ran_with(journal, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def frame(rate, numbers):
        (tmp_path / "batch_rates.py").write_text(f"RATE = {rate}")
        sys.modules.pop("batch_rates", None)
        importlib.import_module("batch_rates")
        return payer(journal, paid).run_batch(inputs=as_rows(numbers), batch_id="b").to_pandas()

    paid = []
    assert list(frame(1, [1]).notes) == [[]]
    note = "outdated: This row ran before a change to the module batch_rates."
    with pytest.warns(UserWarning, match="batch_rates"):
        assert list(frame(2, [1, 2]).notes) == [[note], []]
        assert list(frame(2, [1, 2]).notes) == [[note], []]
        assert list(frame(1, [1, 2]).notes) == [[], [note]]
    assert len(paid) == 2


def test_a_batch_id_that_could_keep_nothing_is_refused(journal):
    with pytest.raises(FlockError, match="needs a journal"):
        payer(None, []).run_batch(inputs=as_rows([1]), batch_id="b")
    with pytest.raises(FlockError, match="named by text"):
        payer(journal, []).run_batch(inputs=as_rows([1]), batch_id="")


def test_rows_go_on_behind_a_slow_one_within_a_bound(monkeypatch):
    monkeypatch.setattr("flock.core.batch.outcomes._MOST_HELD", 40)
    done = []

    @agent(output="meanwhile")
    async def work(number: int) -> int:
        while number == 0 and len(done) < 40:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.3 if number == 0 else 0)
        done.append(number)
        return len(done) - 1

    outcomes = list(Flock(agents=[work]).run_batch(inputs=({"number": n} for n in range(200)), concurrency=2))
    assert [outcome.index for outcome in outcomes] == list(range(200))
    assert 40 <= outcomes[0].result["meanwhile"] <= 56


def test_unordered_outcomes_come_as_they_end_and_a_frame_keeps_its_order():
    import pandas

    @agent(output="double")
    async def work(number: int) -> int:
        await asyncio.sleep(0.2 if number == 0 else 0)
        return 2 * number

    batch = Flock(agents=[work]).run_batch(inputs=pandas.DataFrame({"number": [0, 1, 2]}, [*"abc"]), ordered=False)
    assert [outcome.index for outcome in batch] == [1, 2, 0]
    assert batch.to_pandas()["double"].to_dict() == {"a": 0, "b": 2, "c": 4}


def test_bad_rows_side_by_side_stop_a_batch_only_once(journal):
    def reply(body):
        return http_error(400, "Computer says no.") if "bad" in body["messages"][-1]["content"] else {"reply": "ok"}

    rows = [{"text": f"bad {number}"} for number in range(6)] + [{"text": "good"}]
    with OpenAIServer(reply) as server:
        flock = Flock(model=server.model(), agents=[FlockAgent("clerk", input="text", output="reply")], journal=journal)
        with pytest.raises(ModelError):
            list(flock.run_batch(inputs=rows, batch_id="b", concurrency=1))
        again = flock.run_batch(inputs=rows, batch_id="b", concurrency=1)
        assert [outcome.status for outcome in again] == ["failed"] * 6 + ["finished"]
