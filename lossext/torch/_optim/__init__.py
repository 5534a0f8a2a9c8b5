"""Optimizer steps and gradient clipping on torch's parameters."""
