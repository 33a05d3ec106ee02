"""Three modules that wrap every model call or tool call of a flock, and use only public names."""

import logging
import re
from dataclasses import replace
from typing import Any

from flock import Flock, FlockContext, FlockModule, Reply, Request, ToolRequest
from flock.agents import TextAgent
from flock.extend import AskModel, RunTool
from flock.messages import ModelChoice


class HideEmails(FlockModule):
    """No address reaches a model, the step cache or a recorded prompt."""

    async def around_model(self, request: Request, proceed: AskModel, context: FlockContext) -> Reply:
        return await proceed(replace(request, messages=[self._hidden(message) for message in request.messages]))

    def _hidden(self, part: Any) -> Any:
        if isinstance(part, dict):
            return {name: self._hidden(value) for name, value in part.items()}
        if isinstance(part, list):
            return [self._hidden(value) for value in part]
        return re.sub(r"[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+", "[email]", part) if isinstance(part, str) else part


class LargerModelForLongPrompts(FlockModule):
    def __init__(self, model: ModelChoice, characters: int = 4000) -> None:
        self.model, self.characters = model, characters

    async def around_model(self, request: Request, proceed: AskModel, context: FlockContext) -> Reply:
        is_long = len(str(request.messages)) > self.characters
        return await proceed(replace(request, model=self.model) if is_long else request)


class LogTools(FlockModule):
    async def around_tool(self, call: ToolRequest, proceed: RunTool, context: FlockContext) -> Any:
        result = await proceed(call)
        logging.getLogger("tools").info("%s: %s(%r) gave %r", context.agent.name, call.name, call.arguments, result)
        return result


def opening_hours(day: str) -> str:
    """When the shop is open."""
    return "closed" if day.lower() == "sunday" else "9 to 17"


modules = [HideEmails(), LargerModelForLongPrompts("openai/gpt-4o"), LogTools()]
flock = Flock(agents=[TextAgent("desk", tools=[opening_hours])], modules=modules)

if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    print(flock.run(input={"message": "I am ada@example.com. Are you open on Sunday?"}).reply)
