"""Folders that TensorFlow Datasets prepared. They need no reading code of their own.

1. `folder` and `slices` give the shards, their declared counts and the records to read.
2. `leaves` reads features.json as the features that hold no others, and `guess` stands in for it.
3. `outputs` turns each chosen leaf into flat columns for the parser.
4. For each batch, `images` holds the decoded images to what their leaf declares, and `nesting`
   restores the dicts and sequences.
"""
