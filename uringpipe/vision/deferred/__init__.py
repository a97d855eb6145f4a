"""Images that have no pixels yet, so that a user's own code runs at the decoder's speed.

The code really runs, on a Pillow image, a tensor or an array that knows its size and holds a
`Pending`: the stored image and the actions so far. Whatever has a native form adds actions.
Anything else asks for the pixels, and gets them then. `batch.py` renders what the code returns.
"""
