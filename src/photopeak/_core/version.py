"""Apart from the top package, which every command depends on."""

__version__ = "0.1.0"
