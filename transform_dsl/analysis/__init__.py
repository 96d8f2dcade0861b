"""Facts about IR, found without editing it."""
