"""What every layer needs of the machine: compilation, threads, memory, files and processes."""
