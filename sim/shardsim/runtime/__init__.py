"""What a kernel can do, and the machine that runs kernels."""
