# METADATA
# title: Laundering and velocity
# description: Judges a payment by those before it. Held, pending and unknown money counts. The figures are the profile's.
package lango.rules.aml

figures := input.profile.limits[input.payment.currency]

block contains {"code": "AML_LIMIT", "message": message} if {
	input.history.agent_today_minor + input.payment.amount_minor > figures.aml_daily_limit_minor
	message := "This would take the agent's total for today past the anti-money-laundering limit."
}

block contains {"code": "AML_LIMIT", "message": message} if {
	input.history.payee_today_minor + input.payment.amount_minor > figures.aml_daily_limit_minor
	message := "This would take the payee's total for today past the anti-money-laundering limit."
}

block contains {"code": "VELOCITY_LIMIT", "message": message} if {
	input.history.payments_last_minute > 0
	input.history.payments_last_minute >= input.profile.max_payments_per_minute
	message := "The agent has made too many payments in the past minute. Repeat this one shortly."
}

escalate contains {"code": "SPLIT_PAYMENT", "message": message, "approvals": 2} if {
	input.payment.direction == "out"
	amount := input.payment.amount_minor
	amount >= figures.split_from_minor
	amount < figures.hitl_amount_threshold_minor
	input.history.payee_today_minor + amount >= figures.hitl_amount_threshold_minor
	message := "With today's other payments to this payee, it reaches the review threshold, so it takes two people."
}

escalate contains {"code": "FIRST_TIME_PAYEE", "message": "This payee has never been paid through the gateway."} if {
	input.history.payee_is_new
	input.payment.direction == "out"
	input.payment.amount_minor >= figures.first_payee_from_minor
}
