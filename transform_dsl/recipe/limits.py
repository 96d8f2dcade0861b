"""What a recipe or script may not exceed. Past a limit, the refusal is quick."""

FILE_BYTES = 4_000_000
NESTING = 64  # of lists, mappings and regions
VALUES = 500_000  # in one file, with aliases expanded
INCLUDE_DEPTH = 16
STEP_DEPTH = 64  # steps within steps, through includes too
STEPS = 100_000  # with includes expanded
REPEATED_STEPS = 20_000  # what `foreach` may add to the steps as written
REPEATED_STEPS_PER_OP = 25  # and this for each op of the payload
HANDLE_OPS = 1_000_000
ADDED_OPS = 2_000_000  # to the payload, by all steps together
FAULTS = 100  # reported for one recipe
CHECKED_CHOICES = 64  # choices that loading tries on one step; the value in use is always checked
