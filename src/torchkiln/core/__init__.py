"""What every stage uses: the terminal, files, archives, child processes and the machine's resources."""
