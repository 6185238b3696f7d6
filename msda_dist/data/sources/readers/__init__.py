"""One module for each kind of SOURCE. The registry takes the `READER` of every module here."""
