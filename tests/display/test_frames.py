import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from support.agents import Py
from support.pages import Page

from flock import Flock, InputError, agent


@agent(output="total")
async def add(a: int, b: int = 100) -> int:
    return a + b


def test_a_frame_goes_in_and_comes_out_with_its_index():
    index = pd.MultiIndex.from_tuples([("x", 1), ("x", 1), ("y", 2)], names=["group", "n"])
    given = pd.DataFrame({"a": [1, 2, None], "b": pd.array([10, None, 30], dtype="Int64")}, index=index)
    batch = Flock().run_batch(add, given)
    frame = batch.to_pandas()
    pd.testing.assert_frame_equal(frame[["a", "b"]], given)
    assert frame.total.tolist()[:2] == [11, 102] and pd.isna(frame.total.iloc[2])
    assert frame.status.tolist() == ["finished", "finished", "failed"] and "'a'" in frame.error.iloc[2]
    assert frame.run_id.iloc[0] == batch[0].result.run.id
    pd.testing.assert_frame_equal(batch.to_pandas(), frame)


def test_cells_become_plain_values_that_the_journal_stores(journal):
    given = pd.DataFrame(
        {
            "n": np.array([2**62 + 1], "int64"),
            "share": np.array([0.5], "float32"),
            "when": pd.to_datetime(["2024-03-01 10:00"]),
            "took": pd.to_timedelta(["90s"]),
            "tags": [np.array(["a", "b"])],
            "kind": pd.Categorical(["c"]),
            "flag": pd.array([True], dtype="boolean"),
            "never": [pd.NaT],
        }
    )
    (outcome,) = Flock(journal=journal).run_batch(Py("nothing"), given)
    plain = [2**62 + 1, 0.5, datetime(2024, 3, 1, 10), timedelta(seconds=90), ["a", "b"], "c", True]
    assert outcome.status == "finished"
    assert [(value, type(value)) for value in outcome.input.values()] == [(value, type(value)) for value in plain]


def test_every_value_gets_a_column_of_its_own():
    edit = Py("edit", "draft", "draft, status", lambda inputs: {"draft": inputs["draft"] + "!", "status": "edited"})
    (row,) = Flock().run_batch(edit, [{"draft": "hi", "cost": 3}]).to_pandas().to_dict("records")
    wanted = {"input.draft": "hi", "draft": "hi!", "output.status": "edited", "status": "finished", "input.cost": 3}
    assert {name: row[name] for name in wanted} == wanted


@pytest.mark.parametrize(("columns", "message"), [([0, 1], "0 is not a name"), (["a", "a"], "two columns called 'a'")])
def test_columns_that_name_no_input_are_refused(columns, message):
    with pytest.raises(InputError, match=message):
        Flock().run_batch(add, pd.DataFrame([[1, 2]], columns=columns)).to_pandas()


@pytest.mark.parametrize("rows", [[], pd.DataFrame({"a": []})], ids=["list", "frame"])
def test_an_empty_batch_is_an_empty_frame(rows):
    batch = Flock().run_batch(add, rows)
    assert batch.to_pandas().status.tolist() == [] and "0 rows" in batch._repr_html_()


def test_rows_that_were_not_kept_are_not_silently_missing():
    batch = Flock().run_batch(add, ({"a": n} for n in range(3)))
    next(batch)
    with pytest.raises(InputError, match="not kept"):
        batch.to_pandas()
    stopped = Flock().run_batch(add, pd.DataFrame({"a": [1, 2, 3]}, index=list("xyz")))
    next(stopped)
    stopped.close()
    with pytest.warns(match="after 1 of 3 rows"):
        assert stopped.to_pandas().total.to_dict() == {"x": 101}


def test_a_batch_draws_its_first_rows_and_its_failures():
    text = Page(Flock().run_batch(add, [{"a": n} for n in range(99)] + [{"a": "many"}])._repr_html_()).text
    assert "99 finished 1 failed" in text and "a: 19 total: 119" in text
    assert "99 failed many" in text and "79 more rows" in text


def test_outside_a_notebook_nothing_of_this_is_imported():
    code = """import sys, flock
list(flock.Flock().run_batch(flock.FlockAgent("a"), [{}]))
print([name for name in ("pandas", "IPython", "jinja2", "flock.display") if name in sys.modules])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
