"""Node classification and link prediction with any `Encoder`."""
