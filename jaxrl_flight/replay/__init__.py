"""Memories of experience, stored as [time, environment]."""
