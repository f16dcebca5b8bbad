package lango.rules.round_amount

escalate contains {"code": "ROUND_AMOUNT", "message": "A round sum to a new payee needs a person."} if {
	input.history.payee_is_new
	input.payment.amount_minor % 1000000 == 0
}
