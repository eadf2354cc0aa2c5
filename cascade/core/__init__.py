"""The algorithm: trees, verification and stages. It knows nothing of kernels, configs or terminals."""
