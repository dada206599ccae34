"""The Triton back end: fused kernels for CUDA cards. Importing this package needs Triton."""
