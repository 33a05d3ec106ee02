"""What all the agents and routers of one workflow share. It holds no run state."""

from __future__ import annotations

from flock.common.values import without_none
from flock.extend import FlockContext
from flock.models.embeddings import Embedder
from flock.workflows.enums import Expression, InputValueType, OutputType
from flock.workflows.format import RESULT, InputValue, TaskOutput, Workflow
from flock.workflows.graph import TaskGraph
from flock.workflows.memory import Memory, cache_keys, stack_name, variable_of
from flock.workflows.text import as_item
from flock.workflows.toolbox import Toolbox

_LAST_RESULT = TaskOutput(input=InputValue(type=InputValueType.READ, key=RESULT))


class Plan:
    def __init__(self, workflow: Workflow, toolbox: Toolbox, embedder: Embedder) -> None:
        self.graph = TaskGraph(workflow)
        self.toolbox = toolbox
        self.returned = workflow.return_value or _LAST_RESULT
        self.settings = {"max_tokens": workflow.config.max_tokens} if workflow.config.max_tokens else {}
        self._initial = workflow.external_memory or {}
        self._embedder = embedder
        self.initial_names = {stack_name(k) if isinstance(v, list) else k for k, v in self._initial.items()}
        self.own_names = {RESULT, *self.initial_names, *(variable_of(o) for t in workflow.tasks for o in t.outputs)}
        """The variables that the workflow can supply itself."""
        read = {variable_of(reference): reference.key for reference in workflow.references()}
        stacks = {key for name, key in read.items() if name == stack_name(key)}
        lists = {key for key, value in self._initial.items() if isinstance(value, list)}
        self._stacks = lists | (stacks - read.keys() - self._initial.keys())
        """The keys under which even a single text of the caller's fills a stack."""
        self.inserts = any(output.type is OutputType.INSERT for task in workflow.tasks for output in task.outputs)
        compares = any(
            step.condition and step.condition.expression is Expression.HAVE_SIMILAR for step in workflow.steps
        )
        self.pays_to_embed = embedder.is_hosted and (self.inserts or compares)
        self.from_caller = [
            name
            for task in self.graph.reachable()
            if not self.graph.edges[task].fallback
            for name in cache_keys(given for given in self.graph.tasks[task].inputs if given.required)
            if name not in self.own_names
        ]
        """The variables that only the caller can supply, and that a task with no fallback requires."""

    def memory(self, context: FlockContext) -> Memory:
        if not context.history:
            self._fill(context)
        return Memory(context, self._embedder)

    def _fill(self, context: FlockContext) -> None:
        """What the run was given replaces the workflow's own first values. Doing this twice changes nothing."""
        state = context.state
        for key, value in {**self._initial, **without_none(context.run_input)}.items():
            if not (isinstance(value, list) or key in self._stacks):
                state.setdefault(key, value)
            elif items := value if isinstance(value, list) else [value]:
                state.setdefault(stack_name(key), [as_item(item) for item in items])
