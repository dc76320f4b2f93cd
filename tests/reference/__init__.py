"""The rules in plain Python, written once and left alone: the tests' oracle and the benchmarks' baseline."""
