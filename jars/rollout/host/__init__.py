"""Episodes of environments that JAX cannot trace, played by worker processes on the host."""
