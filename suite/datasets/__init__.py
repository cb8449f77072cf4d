"""Cases: shapes, types, parameters and value patterns, built in or from users' files."""
