"""Computing constant tensors ahead of time. It has arithmetic of its own, since the executor judges it."""
