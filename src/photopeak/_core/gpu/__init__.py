"""What our CUDA kernels share. PyTorch finds its own device, in devices.py."""
