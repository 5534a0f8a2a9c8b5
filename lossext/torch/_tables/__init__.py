"""Many tables as a torch module, in one process or spread over several."""
