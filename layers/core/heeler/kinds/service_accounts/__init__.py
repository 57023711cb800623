"""Service accounts, and the rotation of their tokens and of Heeler's own."""
