"""`leakgauge deploy`: the folders of a federation on Flower, and what runs in them."""
