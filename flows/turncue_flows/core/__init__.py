"""What every command shares: messages, `--set`, and keeping libraries from reporting usage."""
