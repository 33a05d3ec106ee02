"""Which of a workflow's tasks can run, and which targets end it."""

from __future__ import annotations

from flock.workflows.enums import Operator
from flock.workflows.format import Edge, Workflow


class TaskGraph:
    def __init__(self, workflow: Workflow) -> None:
        self.start = workflow.steps[0].source
        self.edges = {step.source: step for step in reversed(workflow.steps)}
        """Of several steps with one source, the first counts."""
        self.tasks = {t.id: t for t in workflow.tasks if t.operator is not Operator.END and t.id != "__end"}
        self._end_markers = {"_end", "__end", "end", *(task.id for task in workflow.tasks)} - self.tasks.keys()

    def ends_at(self, target: str) -> bool:
        """As on Dria, a task that is the source of no step is not run either."""
        return target in self._end_markers or (target in self.tasks and target not in self.edges)

    def reachable(self) -> list[str]:
        """The tasks that some path from the start runs."""
        found: dict[str, Edge] = {}
        waiting = [self.start]
        while waiting:
            if (name := waiting.pop()) not in found and name in self.tasks and name in self.edges:
                edge = found[name] = self.edges[name]
                otherwise = edge.condition.target_if_not if edge.condition else None
                waiting += filter(None, [edge.fallback, otherwise, edge.target])
        return list(found)
