"""The functions of `lossext.torch.functional`: torch's rules for their arguments."""
