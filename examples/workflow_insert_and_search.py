"""Insert notes into the vector store, then answer a question from the ones nearest to it in meaning."""

from flock.workflows import (
    Edge,
    Insert,
    Operator,
    Output,
    OutputType,
    WorkflowBuilder,
    Write,
    run,
)

NOTES = [
    "The office coffee machine is descaled every Friday afternoon.",
    "Bicycles go in the basement; the door code is 4417.",
    "Expense reports are due on the fifth day of each month.",
    "The guest wifi password is printed at the reception desk.",
    "Fire drills take place in March and in September.",
]

builder = WorkflowBuilder(question="Where can I leave my bike, and how do I get in?")
builder.set_max_time(600)
builder.set_max_tokens(60)

builder.generative_step(
    id="take_notes",
    prompt="Write one sentence that welcomes a new colleague to the office.",
    operator=Operator.GENERATION,
    # The model's sentence is inserted, and so is each fixed note.
    outputs=[Insert.new("notes"), *(Output(type=OutputType.INSERT, key="notes", value=note) for note in NOTES)],
)
builder.search_step("{{question}}", id="look_up", n_results=1, outputs=[Write.new("passages")])
builder.generative_step(
    id="answer",
    prompt="Note: {{passages}}\n\nAnswer from the note, in one sentence: {{question}}",
    operator=Operator.GENERATION,
    outputs=[Write.new("answer")],
)
builder.flow(
    [
        Edge(source="take_notes", target="look_up"),
        Edge(source="look_up", target="answer"),
        Edge(source="answer", target="_end"),
    ]
)
builder.set_return_value("answer")

if __name__ == "__main__":
    print(run(builder))
