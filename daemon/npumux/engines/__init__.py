"""One module or folder for each back end."""
