package lango.rules.role_graph

held := graph.reachable(data.inherits, input.agent.claims.roles)

waive_approval contains {"code": "MAY_PAY", "message": "May pay."} if "spender" in held
