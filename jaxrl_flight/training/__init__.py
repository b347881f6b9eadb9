"""The compiled loop, which is the same for every agent."""
