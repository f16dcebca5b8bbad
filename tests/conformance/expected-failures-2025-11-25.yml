# Each of these needs an MCP session, and Lango keeps none, so that any node can answer any request.
server:
  # The level is set in one request and remembered for the session's later ones.
  - logging-set-level
  # Log messages are sent at the level that the session chose.
  - tools-call-with-logging
  # The server asks the client in mid-call, and the answer comes back as another request of the session.
  - tools-call-sampling
  # Likewise, for a form.
  - tools-call-elicitation
  # Likewise, for a form with defaults.
  - elicitation-sep1034-defaults
  # Likewise, for a form with enumerations.
  - elicitation-sep1330-enums
  # It stops with a warning, before any check, when it is given no session id.
  - server-sse-multiple-streams
