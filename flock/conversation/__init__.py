"""Conversations among agents, written as plain Python, and the coding flows built on them."""

from flock.common.log import log
from flock.conversation.agent import Agent
from flock.conversation.api_model import FlowAPIModel, FlowState
from flock.conversation.chat_agent import ChatAgent
from flock.conversation.coding.family import coding_flock
from flock.conversation.coding.flows import CodingFlow, DirectCodingFlow
from flock.conversation.coding.roles import code_writer
from flock.conversation.coding.tester import CodeTester
from flock.conversation.flow import Flow
from flock.conversation.messages import Message, MessageHistory
from flock.conversation.run import create_unique_id

__all__ = [
    "Agent",
    "ChatAgent",
    "CodeTester",
    "CodingFlow",
    "DirectCodingFlow",
    "Flow",
    "FlowAPIModel",
    "FlowState",
    "Message",
    "MessageHistory",
    "code_writer",
    "coding_flock",
    "create_unique_id",
    "log",
]
