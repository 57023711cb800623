"""The reconcile loop, written once for every kind. It knows no vendor."""
