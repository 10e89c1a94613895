"""How many live calls a server holds."""
