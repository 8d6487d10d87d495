"""Whether a stored result is still valid for the present inputs, settings and code.

The Snakefile imports this package, so it uses only the standard library.
"""
