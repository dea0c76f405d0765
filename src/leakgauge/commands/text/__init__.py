"""`leakgauge text`: plant canaries, fine-tune a language model, and audit what it memorised."""
