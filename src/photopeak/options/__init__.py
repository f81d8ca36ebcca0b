"""Each command's options, declared once for the command line, Python and validation. They import nothing heavy."""
