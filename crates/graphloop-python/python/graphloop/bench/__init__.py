"""Examples that are also the benchmark: `python -m graphloop.bench`."""
