"""Decides which memory each tensor gets, and which updates happen in place."""
