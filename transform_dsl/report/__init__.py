"""Showing people what a recipe or a search did."""
