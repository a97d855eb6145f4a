"""The ways in which `rebatch` makes items from records. `expander` says what each supplies."""
