"""The agents of today's computer-use models: Qwen's two tool-call formats, and pyautogui calls."""

from dart.agents.computer_use._agents import PyAutoGui, QwenJson, QwenXml

__all__ = ["PyAutoGui", "QwenJson", "QwenXml"]
