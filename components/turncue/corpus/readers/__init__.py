"""Users' files into rows. A new kind of manifest starts in tables.py."""
