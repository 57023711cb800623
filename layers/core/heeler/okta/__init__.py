"""The Okta management API: raw JSON, paced, with failures sorted by what happens next."""
