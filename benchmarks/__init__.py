"""The figures in docs/benchmarks.md. Run them on an idle machine, with `make bench`."""
