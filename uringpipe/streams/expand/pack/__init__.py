"""`Pack`, which joins records into rows of one length."""
