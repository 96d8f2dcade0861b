"""Rewrites that give ops a simpler or more usual form. `canonicalize` leaves them out: each is a choice."""
