package lango.rules.object_rule

amounts[line.sku] := line.amount if some line in input.arguments.lines

escalate contains {"code": "LINE", "message": sku} if {
	some sku, amount in amounts
	amount > 200
}
