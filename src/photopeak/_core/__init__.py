"""Machinery that knows nothing of detectors: files, the cache, kernels, threads, clusters and devices."""
