"""The Gradescope zip, its scripts, and what runs in its container."""
