"""PyTorch models as payloads, and the back end for `torch.compile`."""
