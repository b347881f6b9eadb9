"""The tests of an aircraft's controller over its envelope, beside INDI and LQI."""
