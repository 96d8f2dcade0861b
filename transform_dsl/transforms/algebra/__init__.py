"""Other algorithms for convolutions and chains of reductions. All but im2col change the expression."""
