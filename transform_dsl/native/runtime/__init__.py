"""What a running kernel needs: memory, threads, and its arguments as C sees them."""
