"""The machine: memory, cores and loading. It imports nothing else of ours."""
