"""Holds hopcast to a real GPU. It uses only the standard library of Python 3.8, so it runs wherever it is copied."""
