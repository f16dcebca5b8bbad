package lango.rules.shadowing

limit := value if {
	limit := 45000
	value := limit
}

escalate contains {"code": "OVER", "message": "Over."} if input.payment.amount_minor > limit
