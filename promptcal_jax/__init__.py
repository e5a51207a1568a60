"""PromptCAL."""
