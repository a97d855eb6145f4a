"""`rebatch`. A record goes through `reader`, `feed`, an expander, and `stream_pass`."""
