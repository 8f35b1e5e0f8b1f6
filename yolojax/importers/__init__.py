"""Reading a data set in any known format, and writing it as Darknet's files."""
