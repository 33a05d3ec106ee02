"""Short ways to write workflow files in tests."""

from flock.testing import ScriptedModel


def ref(kind, key="", **more):
    return {"type": kind, "key": key, **more}


def given(name, kind="read", key=None, required=True, **more):
    return {"name": name, "value": ref(kind, name if key is None else key, **more), "required": required}


def out(kind, key="", value="__result"):
    return {"type": kind, "key": key, "value": value}


def task(id, prompt="go", inputs=(), outputs=(), operator="generation", **more):
    messages = [{"role": "user", "content": prompt}]
    return {"id": id, "messages": messages, "inputs": [*inputs], "outputs": [*outputs], "operator": operator, **more}


def file(*tasks, steps=None, memory=None, returns=None, **config):
    """Without `steps` the tasks run in order, and without `returns` the last result is returned."""
    ids = [task["id"] for task in tasks]
    return {
        "config": {"max_steps": 20, "max_time": 600, **config},
        "external_memory": memory,
        "tasks": list(tasks),
        "steps": steps or [{"source": a, "target": b} for a, b in zip(ids, [*ids[1:], "_end"], strict=True)],
        "return_value": returns,
    }


def echo():
    return ScriptedModel(lambda request: request.messages[-1]["content"])
