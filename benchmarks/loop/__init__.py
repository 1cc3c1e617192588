"""The closed-loop benchmark: policies learn from the windows that they chose. See docs/benchmarks/loop.md."""
