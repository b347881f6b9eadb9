"""Steering a beam through a transfer line: its optics, and the task."""
