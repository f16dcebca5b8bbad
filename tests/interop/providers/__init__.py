"""Fake providers that check each request as the provider documents it, and the real servers that call them."""
