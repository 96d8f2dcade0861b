"""How loops become array axes, and the checks that make that sound. None of it looks at data."""
