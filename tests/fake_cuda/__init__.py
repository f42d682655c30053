"""The CUDA branches on fake tensors, which have devices, types and shapes but no values."""
