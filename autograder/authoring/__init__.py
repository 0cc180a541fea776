"""Reading a master, and making the release from it."""
