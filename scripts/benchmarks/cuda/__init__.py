"""The benchmark on a CUDA card. It makes its own data, and needs only the core dependencies."""
