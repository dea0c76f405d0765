"""`leakgauge predict`: score new records with any model that the loader takes."""
