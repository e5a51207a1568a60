"""Whether a config's training step fits a TPU pod, found by compiling it on any machine.

Importing this imports no JAX, and `plan` compiles in a process of its own.
"""

from graphprompt.tools.planning.launch import plan
from graphprompt.tools.planning.text import format_plan

__all__ = ["format_plan", "plan"]
