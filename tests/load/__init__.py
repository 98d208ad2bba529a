"""Real hosts under load, for the race, the chaos run and the benchmarks."""
