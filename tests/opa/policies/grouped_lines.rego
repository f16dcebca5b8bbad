package lango.rules.grouped_lines

by_sku[sku] contains index if {
	some index, line in input.arguments.lines
	sku := line.sku
}

escalate contains {"code": "TWICE", "message": sku} if count(by_sku[sku]) > 1
