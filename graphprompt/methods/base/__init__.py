"""The `Method` protocol, and its base classes for classification and category discovery."""
