"""Lifting code on memrefs to tensors, and the lowerings that this shares with native code."""
