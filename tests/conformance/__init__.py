"""The official MCP conformance suite, run through the gateway."""
