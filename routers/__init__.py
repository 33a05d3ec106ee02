"""The built-in routers. Join any two with `|`."""

from flock.routers.agent import AgentRouter, AgentRouterConfig
from flock.routers.conditional import ConditionalRouter, ConditionalRouterConfig
from flock.routers.default import DefaultRouter, DefaultRouterConfig
from flock.routers.feedback import FeedbackRetryRouter, FeedbackRetryRouterConfig
from flock.routers.learned import LearnedRouter, LearnedRouterConfig
from flock.routers.list_generator import IterativeListGeneratorRouter, IterativeListGeneratorRouterConfig
from flock.routers.llm import LLMRouter, LLMRouterConfig
from flock.routers.switch import SwitchRouter, SwitchRouterConfig

__all__ = [
    "AgentRouter",
    "AgentRouterConfig",
    "ConditionalRouter",
    "ConditionalRouterConfig",
    "DefaultRouter",
    "DefaultRouterConfig",
    "FeedbackRetryRouter",
    "FeedbackRetryRouterConfig",
    "IterativeListGeneratorRouter",
    "IterativeListGeneratorRouterConfig",
    "LLMRouter",
    "LLMRouterConfig",
    "LearnedRouter",
    "LearnedRouterConfig",
    "SwitchRouter",
    "SwitchRouterConfig",
]
