"""`leakgauge scan`: find identifiers in a table, measure its k-anonymity, and write a cleaned
copy.
"""
