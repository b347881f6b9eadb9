"""Other libraries' environments, and the user's own."""
