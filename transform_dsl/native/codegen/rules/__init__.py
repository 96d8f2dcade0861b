"""One rule for each op that is left after `prepare`. Importing a module registers its rules."""
