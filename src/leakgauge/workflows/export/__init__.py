"""`export`: the file to hand over, scrubbed no more than a pass needs."""
