"""Each command's options and help. `heeler --help` loads them all, so each imports its work when it runs."""
