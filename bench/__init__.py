"""Benchmarks of the whole program. bench/run starts them."""
