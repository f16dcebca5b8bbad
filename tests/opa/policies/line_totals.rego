package lango.rules.line_totals

total := sum([line.amount | some line in input.arguments.lines])

block contains {"code": "TOTAL", "message": sprintf("The lines add up to %d.", [total])} if {
	total * 100 != input.payment.amount_minor
}
