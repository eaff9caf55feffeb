"""Pictures in; classes and boxes out."""
