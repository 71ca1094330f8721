"""An example model family. Copy this directory into `recpipe/models/`, and add one line to the registry."""
