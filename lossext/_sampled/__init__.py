"""Losses on sampled rows of a table, the samples themselves, and whole training steps."""
