"""The simulators, and a sandbox that runs them on loopback."""
