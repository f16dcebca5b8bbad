package lango.rules.old_iteration

block contains {"code": "TRAINEE", "message": scope} if {
	scope := input.agent.scopes[_]
	startswith(scope, "train")
}

escalate contains {"code": "SAME_SKU", "message": "Same sku."} if {
	some i, j
	input.arguments.lines[i].sku == input.arguments.lines[j].sku
	i < j
}
