"""Times vdpcr against a baseline that reproduces the computation of the released code."""
