"""Removes a caller or a call from everywhere that turncue has put their audio or words."""
