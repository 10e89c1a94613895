"""The stages of a run. Each is one function from a `Context` to a summary, and writes only into its own folder."""
