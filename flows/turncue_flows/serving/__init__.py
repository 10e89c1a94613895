"""The detector behind WebSocket and HTTP, on Ray Serve."""
