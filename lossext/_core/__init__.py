"""What every part shares: taking in arrays, checking arguments, and the runtime."""
