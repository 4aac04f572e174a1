"""An evaluation as one page, which needs no other file and no network."""
