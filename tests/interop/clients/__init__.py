"""Small programs that each drive one official MCP client."""
