"""Users' files and data sets in, and users' tables out."""
