"""Side effects: the chunked driver, the run folder and checkpoints."""
