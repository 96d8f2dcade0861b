"""Clean-ups: rewrites that keep the schedule and only tighten the IR."""
