"""Speed and memory, each as one command: `python -m benchmarks.NAME --help`."""
