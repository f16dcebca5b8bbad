# An example of your own rule. Edit it, delete it, or add files beside it.
package lango.rules.large_payouts

escalate contains {"code": "LARGE_PAYOUT", "message": "Payouts over 20,000 KES need two people.", "approvals": 2} if {
	input.payment.direction == "out"
	input.payment.currency == "KES"
	input.payment.amount_minor > 2000000
}
