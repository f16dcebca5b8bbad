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
	input.payment.amount_minor < figures.hitl_amount_threshold_minor
	day_reaches_threshold
	message := "With today's other payments to this payee, it reaches the review threshold, so it takes two people."
}

# Whatever its size, a payment cannot take what two people have not seen to the threshold.
day_reaches_threshold if {
	input.history.payee_unreviewed_minor + input.payment.amount_minor >= figures.hitl_amount_threshold_minor
}

# A large part counts the reviewed payments too.
day_reaches_threshold if {
	input.payment.amount_minor >= figures.split_from_minor
	input.history.payee_today_minor + input.payment.amount_minor >= figures.hitl_amount_threshold_minor
}

escalate contains {"code": "FIRST_TIME_PAYEE", "message": message} if {
	input.payment.direction == "out"
	first_day_reaches_threshold
	message := "This payee was never paid through the gateway before today, and no person has approved a payment to it."
}

first_day_reaches_threshold if {
	input.history.payee_is_new
	input.payment.amount_minor >= figures.first_payee_from_minor
}

first_day_reaches_threshold if {
	input.history.payee_is_new_today
	input.history.payee_today_minor + input.payment.amount_minor >= figures.first_payee_from_minor
}

# The agent is shown these messages, so they name nobody.
escalate contains {"code": "PAYEE_NAME_CHANGED", "message": message} if {
	input.history.payee_name_changed
	message := "The payee's account is registered in another name than before. It may have changed hands."
}

escalate contains {"code": "PAYEE_NAME_MISMATCH", "message": message} if {
	input.history.payee_name_differs
	message := "The payee's account is registered in another name than the one given for it."
}
