"""Arrays and tables, as anybody saves them."""
