"""Turn a JSBSim aircraft file into the equations of one frame of its simulation."""
