"""What an element is: the arithmetic that the rules run with."""
