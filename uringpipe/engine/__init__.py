"""The native engine. Private, and the only code that touches cffi."""
