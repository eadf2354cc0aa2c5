"""The Triton back end. Kernels read each pass from one table on the device, so a CUDA graph can replay any pass."""
