"""The modules of `lossext.torch.nn`."""
