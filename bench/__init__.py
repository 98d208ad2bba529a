"""Benchmarks. Run them with `make bench`, which puts them in a loopback-only network namespace."""
