"""The papers' test problems, shared by the tests, examples and benchmarks."""
