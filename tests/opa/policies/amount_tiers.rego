package lango.rules.amount_tiers

escalate contains {"code": "LARGE", "message": "Large."} if {
	input.payment.currency == "KES"
	input.payment.amount_minor > 2000000
}

waive_approval contains {"code": "PETTY", "message": "Petty."} if input.payment.amount_minor <= 40000
