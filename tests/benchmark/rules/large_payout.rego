package lango.rules.large_payout

escalate contains {"code": "LARGE_PAYOUT", "message": "Payouts over 20,000 KES need a person."} if {
	input.payment.currency == "KES"
	input.payment.amount_minor > 2000000
}
