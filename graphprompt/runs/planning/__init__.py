"""Whether a config's training step fits a TPU pod, found by compiling it on any machine.

Importing this imports no JAX, and `plan` compiles in a process of its own.
"""

from graphprompt.runs.planning.launch import plan
from graphprompt.runs.planning.text import format_plan

__all__ = ["format_plan", "plan"]
