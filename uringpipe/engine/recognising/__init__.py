"""Tells from some bytes what they are, or what has been done to them."""
