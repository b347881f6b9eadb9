"""The evidence that a control engineer asks for, on `b747` and `linear`."""
