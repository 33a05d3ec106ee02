"""Small agents for tests."""

from flock import FlockAgent


class Py(FlockAgent):
    """Gives what `work` makes of its inputs."""

    def __init__(self, name, input="", output="", work=lambda inputs: {}, **options):
        self.work = work
        super().__init__(name, input=input, output=output, **options)

    async def evaluate(self, inputs):
        return self.work(inputs)


def constant(name, output="", input="", router=None, **values):
    return Py(name, input, output or ", ".join(values), lambda inputs: values, router=router)


def prompt_of(request):
    messages = request["messages"] if isinstance(request, dict) else request.messages
    return "\n".join(str(message["content"]) for message in messages)


def choice(name, confidence=0.9):
    return {"next_agent": name, "confidence": confidence, "reasoning": "It fits."}
