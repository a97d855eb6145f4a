"""`rebatch` and its parts. A record's way is `feed`, an expander, `batching`, `stream_pass`."""
