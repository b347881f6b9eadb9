"""What a run has come to: its summary and its plots."""
