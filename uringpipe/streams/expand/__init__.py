"""The ways in which `rebatch` makes items. `expander` says what each supplies."""
