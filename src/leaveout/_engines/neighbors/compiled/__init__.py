"""The numba kernels. Only inputs large enough to repay it import them."""
