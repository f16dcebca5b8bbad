"""Black-box tests of Lango between the official MCP clients and the real mpesa-mcp."""
