"""The native loops behind `Pack`."""
