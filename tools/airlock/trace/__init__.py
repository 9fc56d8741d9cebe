"""Records one round trip through the kernel, an instruction at a time, and presents it."""
