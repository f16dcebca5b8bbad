package lango.rules.unification

escalate contains {"code": "ACCOUNT", "message": account} if {
	[kind, account] = split(input.payment.payee, ":")
	kind = "shortcode"
}

waive_approval contains {"code": "OBJECT", "message": "Object."} if {
	{"sku": "B", "amount": amount} = input.arguments.lines[_]
	amount < 200
}
