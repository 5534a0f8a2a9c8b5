"""From a user's function to a compiled formula: trace it, differentiate it, and write a program."""
