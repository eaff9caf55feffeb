"""Plain types that every other part shares. No I/O happens here."""
