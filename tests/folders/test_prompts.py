import pytest

from flock import InputError


@pytest.mark.parametrize(
    ("prompt", "output"),
    [
        ("Summarise docs/ into out/, a.md → a.summary.md.", "note.summary.md"),
        ("Summarise ./docs, so `docs/x.md` gives `out/x.md.txt`.", "note.md.txt"),
        ("Summarise “docs/” and name each <file name>.short.md", "note.short.md"),
        ("Summarise the docs folder, with the ending `.fr.md`.", "note.fr.md"),
        ("Summarise **docs/** in `out/brief/`.", "brief/note.md"),
        ("Summarise `docs\\`: 'a.md' becomes 'summary-a.md'.", "summary-note.md"),
        ("\ufeffSummarise docs/*.md\r\nas out/*.txt\r\n", "note.txt"),
        ("Summarise docs/ and/or more: `Team plan` becomes `Team plan.summary.md`.", "note.summary.md"),
    ],
)
def test_ways_to_name_folders_and_outputs(flow, prompt, output):
    flow.create("map", {"note.md": "Hello."}, prompt)
    assert flow.run().written == [output]


@pytest.mark.parametrize(
    ("prompt", "read"),
    [
        ("Summarise each Markdown file under `docs/`.", ["a.md"]),
        ("Summarise `docs/*.txt`.", ["b.txt"]),
        ("Write a Markdown summary of each file in `docs/`.", ["a.md", "b.txt"]),
        ("Summarise the text and Markdown files in `docs/`.", ["a.md", "b.txt"]),
        ("Summarise `docs/` and `more/`.", ["docs/a.md", "docs/b.txt", "more/a.md"]),
    ],
)
def test_which_files_are_read(flow, prompt, read):
    flow.create("map", {"a.md": "A.", "b.txt": "B.", ".env": "Hidden.", "~$a.docx": "Lock.", "empty.md": ""}, prompt)
    flow.write("more/a.md", "More.")
    assert list(flow.run().changed) == read


def test_variables_are_filled_in_and_prices_are_not(flow, monkeypatch):
    monkeypatch.setenv("DATA", str(flow.root.parent / "my data"))
    monkeypatch.setenv("TONE", "$DATA")
    flow.write("../my data/a.md", "Apples.")
    flow.create("map", {}, "Sum up $DATA, ${TONE}ly, if over $5 or US$ 3. Keep $$HOME.")
    assert flow.run().written == ["a.md"]
    assert flow.text_of(flow.sent[0]).endswith("my data, $DATAly, if over $5 or US$ 3. Keep $HOME.")


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("Read docs/ for $NOT_SET_ANYWHERE.", r"\$NOT_SET_ANYWHERE, which is not set"),
        ("Read docs/ with $OPENAI_API_KEY.", "like a credential"),
        ("Read docs/ into out/../report.md", "not inside out/"),
        ("Read something.", "names no folder"),
        (" \n", "must say what you want"),
        ("Read docs/ " * 3000, "20,000 characters"),
        ("Read docs/".encode("utf-16"), "not UTF-8"),
    ],
    ids=range(7),
)
def test_a_bad_prompt_is_refused_before_any_call(flow, prompt, message):
    flow.create("map", {"a.md": "A."}, prompt)
    with pytest.raises(InputError, match=message):
        flow.run()
    assert flow.server.requests == []


def test_a_task_keeps_the_words_that_the_orchestrator_dropped(flow):
    prompt = "Summarise `docs/` in one sentence. Tell me when done."
    flow.create("map", {"a.md": "A."}, prompt, task="Summarise docs. Be exact.")
    assert flow.run().plan.task == "Summarise `docs/` in one sentence. Be exact."
