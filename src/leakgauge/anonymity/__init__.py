"""The anonymity of tables: identifier detection, k-anonymity, generalisation and pseudonyms."""
