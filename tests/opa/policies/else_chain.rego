package lango.rules.else_chain

tier := "high" if {
	input.payment.amount_minor > 1000000
} else := "middle" if {
	input.payment.amount_minor > 1000
} else := "low"

escalate contains {"code": upper(tier), "message": sprintf("Tier %s", [tier])} if tier != "low"
