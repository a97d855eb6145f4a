"""What this package knows of other frameworks, none of which is imported here."""
