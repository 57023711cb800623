"""The config file: its models and its reader. Nothing here imports an API client."""
