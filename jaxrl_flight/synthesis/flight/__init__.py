"""Control design for an aircraft over its envelope: one law, with INDI and LQI in its form."""
