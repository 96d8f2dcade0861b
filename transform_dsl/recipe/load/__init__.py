"""Reading recipe files, with their includes, and checking their names."""
