"""PromptCAL: category discovery with prompts and affinity learning."""
