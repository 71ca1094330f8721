"""Column roles, and the parsing of their values."""
