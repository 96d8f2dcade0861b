"""The built-in steps. Each module here is loaded by the registry, and imports its transforms only when applied."""
