"""Deterministic rollouts, their measures, and classical baselines."""
