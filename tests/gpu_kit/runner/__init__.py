"""The part of the kit that starts on the GPU machine, with the standard library alone."""
