"""For tests of what acts, and how often."""

from flock import FlockRouter, HandOffRequest
from flock.modules import AssertionCheckerModule
from flock.routers import FeedbackRetryRouter
from flock.testing import ScriptedModel

HELLO = {"message": "Hello"}


def by_round(*replies):
    """A model whose reply goes by how many it has given since the last user message."""

    def reply(request):
        rounds = 0
        for message in request.messages:
            rounds = 0 if message["role"] == "user" else rounds + (message["role"] == "assistant")
        return replies[min(rounds, len(replies) - 1)]

    return ScriptedModel(reply)


def retried_if_bad():
    """Keywords for an agent that tries again after the reply `bad`."""
    checker = AssertionCheckerModule([lambda result: result["reply"] != "bad"])
    return {"modules": [checker], "router": FeedbackRetryRouter(max_retries=2)}


class AgainOnError(FlockRouter):
    def route(self, agent, result, context):
        return HandOffRequest()

    def route_error(self, agent, error, context):
        return HandOffRequest(agent.name)
