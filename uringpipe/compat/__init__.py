"""Drop-in stand-ins for other TFRecord readers."""
