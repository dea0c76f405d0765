"""`leakgauge federate`: a simulated federation in one process."""
