"""Dria's example workflow: draw up a simulation's variables, and try again until a second step accepts them."""

from flock.workflows import ConditionBuilder, Edge, Expression, Operator, Read, WorkflowBuilder, Write, run

builder = WorkflowBuilder(simulation_description="Customers queue at a coffee shop during the morning rush.")
builder.set_max_steps(8)
builder.set_max_time(600)
builder.set_max_tokens(100)

builder.generative_step(
    id="random_var_gen",
    prompt="Simulation: {{simulation_description}}\n\nName three random variables for it, one a line. Names only.",
    operator=Operator.GENERATION,
    outputs=[Write.new("random_vars")],
)
builder.generative_step(
    id="validate_random_vars",
    prompt=(
        "Simulation: {{simulation_description}}\n\nVariables:\n{{random_vars}}\n\n"
        "Are these variables related to the simulation? Answer Yes or No."
    ),
    operator=Operator.GENERATION,
    outputs=[Write.new("is_valid")],
)
# A small model rarely stops after "Yes", so the run goes round again only on a "No".
accepted = ConditionBuilder.build(
    input=Read.new("is_valid"), expression=Expression.NOT_CONTAINS, expected="No", target_if_not="random_var_gen"
)
builder.flow(
    [
        Edge(source="random_var_gen", target="validate_random_vars"),
        Edge(source="validate_random_vars", target="_end", condition=accepted),
    ]
)
builder.set_return_value("random_vars")

if __name__ == "__main__":
    print(run(builder))
