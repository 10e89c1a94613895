"""Calls and chats into tapes."""
