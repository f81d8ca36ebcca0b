"""Plain files and other people's formats, in and out."""
