"""Lookups, bags, sparse gradients and the optimizers that apply them."""
