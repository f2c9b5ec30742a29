"""Mathematics that knows no bird."""
