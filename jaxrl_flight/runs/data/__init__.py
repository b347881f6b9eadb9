"""Logged transitions, in files and in other runs. docs/data.md has the formats."""
