"""The kinds of file that programs log their metrics in, each read as it grows."""
