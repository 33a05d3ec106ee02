"""Rewrites a dumped workflow so that it uses only what Dria's format has."""

from __future__ import annotations

from typing import Any

Json = dict[str, Any]


def portable(workflow: Json) -> Json:
    """Changes `workflow` in place. Each search input becomes a search task ahead of its own, and a read."""
    if not {"config", "tasks", "steps"} <= workflow.keys():  # The caller asked for a part only.
        return workflow
    if workflow.get("return_value") is None:
        workflow["return_value"] = {"input": {"type": "read", "key": "__result"}}
    most = 0
    for task in list(workflow["tasks"]):
        searched = [given for given in task.get("inputs", ()) if given["value"]["type"] == "search"]
        for given in searched:
            _move_ahead(workflow, task, given)
        most = max(most, len(searched))
    workflow["config"]["max_steps"] *= 1 + most  # The added tasks must not use up the workflow's own steps.
    return workflow


def _move_ahead(workflow: Json, task: Json, given: Json) -> None:
    tasks = workflow["tasks"]
    steps = workflow["steps"]
    query = given["value"]["key"]
    name = f"{task['id']}_search"
    while any(other["id"] == name for other in tasks):
        name += "_"
    given["value"] = {"type": "read", "key": f"__{name}"}
    search = {
        "id": name,
        "name": "Search",
        "description": "Searches what was inserted.",
        "messages": [{"role": "user", "content": "{{query}}"}],
        "inputs": [{"name": "query", "value": {"type": "read", "key": query, "or_text": True}, "required": False}],
        "operator": "search",
        "outputs": [{"type": "write", "key": f"__{name}", "value": "__result"}],
        "store_search": {"required": given["required"]},
    }
    tasks.insert(tasks.index(task), search)
    at = next((index for index, step in enumerate(steps) if step["source"] == task["id"]), None)
    if at is None:
        return
    for step in steps:
        for holder, key in ((step, "target"), (step, "fallback"), (step.get("condition") or {}, "target_if_not")):
            if holder.get(key) == task["id"]:
                holder[key] = name
    fallback = steps[at].get("fallback")
    steps.insert(at, {"source": name, "target": task["id"], **({"fallback": fallback} if fallback else {})})
