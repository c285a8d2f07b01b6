"""What a run is asked to do: its options and its sweep."""
