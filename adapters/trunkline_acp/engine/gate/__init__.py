"""Puts what an agent asks for, and what it does through the editor, to the session's gate."""
