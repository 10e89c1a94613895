"""Streams for asyncio, on a model in this process or on a server."""
