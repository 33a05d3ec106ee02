"""The built-in routers. Join any two with `|`."""

from typing import TYPE_CHECKING

from flock.common.lazy import on_demand

if TYPE_CHECKING:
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
if not TYPE_CHECKING:  # Type checkers go on refusing a misspelt name.
    __getattr__, __dir__ = on_demand(
        __name__,
        agent="AgentRouter AgentRouterConfig",
        conditional="ConditionalRouter ConditionalRouterConfig",
        default="DefaultRouter DefaultRouterConfig",
        feedback="FeedbackRetryRouter FeedbackRetryRouterConfig",
        learned="LearnedRouter LearnedRouterConfig",
        list_generator="IterativeListGeneratorRouter IterativeListGeneratorRouterConfig",
        llm="LLMRouter LLMRouterConfig",
        switch="SwitchRouter SwitchRouterConfig",
    )
