"""Reading and writing the files and streams that users bring."""
