"""Time and memory of commands, stages and kernels."""
