"""Many contrasts at once: how they are built, their tables and their joint tests."""
