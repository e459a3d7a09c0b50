"""Chat models: the interface that the draft stage calls, and any OpenAI-compatible endpoint."""

from tidegate.chat.model import ChatModel, ChatReply, Message, ToolRequest
from tidegate.chat.openai import OpenAIChat

__all__ = ["ChatModel", "ChatReply", "Message", "OpenAIChat", "ToolRequest"]
