"""TFRecord files: their index, the plan of a pass, and Examples as columns."""
