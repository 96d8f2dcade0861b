"""The state of a running recipe: its handles, and one step being applied."""
