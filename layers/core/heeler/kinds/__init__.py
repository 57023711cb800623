"""What Heeler manages: each kind observes, plans and writes one family of keys."""
