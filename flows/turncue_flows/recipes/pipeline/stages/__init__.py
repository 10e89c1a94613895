"""Each stage is one function from a `Context` to a summary, and writes only into its own folder."""
