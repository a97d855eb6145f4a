"""The Python half of the engine's remote back end. Private."""
