"""Reading a table from files of any format, and a graph from such tables."""
