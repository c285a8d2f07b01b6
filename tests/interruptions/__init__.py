"""Interrupts programs that save in many styles, with real signals at seeded moments."""
