"""`leakgauge audit`: does a model reveal who was in its training data?"""
