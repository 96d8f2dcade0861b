"""Data layouts: packing, padding, and moving packs through a program."""
