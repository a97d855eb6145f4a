"""`rebatch`, which makes any number of items from a pipe's records, and batches those.

A *stream* is the sequence of items that one consumer makes: a rank, or one of its workers. It is a
pure function of the settings. A record goes through these files in order:

- `rebatch` checks the arguments, and `pipe` starts a pass over its `source` from a `place`;
- `reader` takes whole groups of records from one pipe, still in their columns;
- `feed` interleaves the pipes of a mix, as `turns` says;
- each expander in `expand/` turns runs of `items` into other runs of items;
- `batcher` shuffles them a window at a time, and cuts batches;
- `stream_pass` sends each batch through the same stages as a pipe's batches take.
"""
