package lango.rules.every_line

waive_approval contains {"code": "ITEMISED", "message": "Itemised."} if {
	count(input.arguments.lines) > 0
	every line in input.arguments.lines {
		line.amount > 0
		line.sku
	}
}
